import asyncio
from contextlib import asynccontextmanager

import pytest

from perdure.channels.base import Undelivered
from perdure.config.edit import set_value
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.integrations.email.login import MailAccount
from perdure.integrations.email.servers import ImapFolder, smtp
from perdure.integrations.email.settings import EmailConfig
from tests.support.desktop_proxy import desktop_proxy, own_authority

UNTAGGED = {
    b"CAPABILITY": b"* CAPABILITY IMAP4rev1 IDLE\r\n",
    b"LIST": b'* LIST () "/" INBOX\r\n',
    b"EXAMINE": b"* 0 EXISTS\r\n* OK [UIDVALIDITY 7] Valid\r\n",
    b"SEARCH": b"* SEARCH 1\r\n",
}


async def tell_news_in_two_pieces(reader, writer):
    writer.write(b"* OK Ready\r\n")
    async for line in reader:
        tag, command, *_ = line.replace(b" UID ", b" ").split()
        if command == b"IDLE":
            writer.write(b"+ Idling\r\n")
            await asyncio.sleep(0.2)
            writer.write(b"* 1 EXI")
            await reader.readline()
            writer.write(b"STS\r\n")
        writer.write(UNTAGGED.get(command, b"") + tag + b" OK Done\r\n")
    writer.close()


async def test_news_that_arrives_in_two_pieces_costs_no_connection():
    async with await asyncio.start_server(tell_news_in_two_pieces, "127.0.0.1") as server:
        at = {"host": "127.0.0.1", "port": server.sockets[0].getsockname()[1], "tls": "none"}
        config = EmailConfig(address="agent@example.com", imap=at, smtp=at)

        async with ImapFolder(MailAccount(config, "password")) as folder:
            await folder.wait(2)

            assert await folder.search("ALL") == [1]


async def like_netease(reader, writer):
    """It opens no folder before `ID`. Its second folder is `Büro`, and its dates are odd."""
    writer.write(b"* OK Ready\r\n")
    is_named = False
    async for line in reader:
        tag, command, *rest = line.replace(b" UID ", b" ").split()
        said, end = UNTAGGED.get(command, b""), b" OK Done\r\n"
        if command == b"CAPABILITY":
            said = b"* CAPABILITY IMAP4rev1 ID\r\n"
        elif command == b"ID":
            is_named, said = b'("name" ' in line, b'* ID ("name" "Coremail")\r\n'
        elif command == b"LIST":
            names = (n for n in (b'"INBOX"', b'"B&APw-ro"') if rest[-1] in (b'"*"', n))
            said = b"".join(b'* LIST () "/" %s\r\n' % name for name in names)
        elif command == b"EXAMINE" and not (is_named and rest[0] in (b'"INBOX"', b'"B&APw-ro"')):
            said, end = b"", b" NO EXAMINE Unsafe Login\r\n"
        elif command == b"FETCH":
            date = {b"1": b"never", b"2": b"01-Jan-9999 00:00:00 +0000"}[rest[0]]
            said = b'* 1 FETCH (UID %s RFC822.SIZE 9 INTERNALDATE "%s")\r\n' % (rest[0], date)
        writer.write(said + tag + end)
    writer.close()


async def agree_to_all(reader, writer):
    writer.write(b"220 Ready\r\n")
    async for line in reader:
        writer.write(b"221 Bye\r\n" if line.startswith(b"QUIT") else b"250 OK\r\n")
    writer.close()


@asynccontextmanager
async def account(host="127.0.0.1", context=None, **more):
    async with (
        await asyncio.start_server(like_netease, "127.0.0.1", ssl=context) as reading,
        await asyncio.start_server(agree_to_all, "127.0.0.1", ssl=context) as sending,
    ):
        at = {"host": host, "tls": "implicit" if context else "none"}
        imap, smtp = (at | {"port": s.sockets[0].getsockname()[1]} for s in (reading, sending))
        yield MailAccount(
            EmailConfig(address="a@example.com", imap=imap, smtp=smtp, **more), "secret"
        )


@pytest.mark.parametrize("name", ["INBOX", "Büro", "bu\u0308ro"])
async def test_a_folder_opens_on_a_server_that_wants_the_clients_name(name):
    async with account(folder=name) as mine, ImapFolder(mine) as folder:
        assert folder.validity == 7


async def test_a_missing_folder_is_told_with_those_that_there_are():
    async with account(folder="Work") as mine:
        with pytest.raises(Undelivered, match="one of: INBOX, Büro"):
            await ImapFolder(mine).__aenter__()


async def test_a_date_that_cannot_be_true_counts_as_now():
    before = now()
    async with account() as mine, ImapFolder(mine) as folder:
        for uid in (1, 2):
            assert before <= (await folder.facts([uid]))[uid][1] <= now()


@pytest.mark.parametrize("connect", [ImapFolder, smtp])
async def test_mail_follows_a_stored_authority_and_socks_proxy(tmp_path, connect):
    context = own_authority(tmp_path / "ca.pem")
    with desktop_proxy() as proxy:
        set_value(Settings(), "ALL_PROXY", f"socks://{proxy.address}/")
        async with account("127.0.0.1", context) as near, account("site.test", context) as far:
            with pytest.raises(Undelivered, match="config set SSL_CERT_FILE"):
                await connect(near).__aenter__()
            set_value(Settings(), "SSL_CERT_FILE", str(tmp_path / "ca.pem"))
            async with connect(near), connect(far):
                assert proxy.asked == ["site.test"]
            proxy.login = "me:another"
            set_value(Settings(), "ALL_PROXY", f"socks://me:hunter2@{proxy.address}/")
            with pytest.raises(Undelivered, match=f"proxy at {proxy.address}"):
                await connect(far).__aenter__()
