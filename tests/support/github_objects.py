"""The JSON of the stand-in for GitHub, with each field that GitHub's description requires."""

from urllib.parse import quote
from zlib import crc32

_USER_LINKS = """avatar events followers following gists html organizations received_events repos
    starred subscriptions"""
_REPOSITORY_LINKS = """archive assignees blobs branches clone collaborators comments commits compare
    contents contributors deployments downloads events forks git git_commits git_refs git_tags hooks
    html issue_comment issue_events issues keys labels languages merges milestones notifications
    pulls releases ssh stargazers statuses subscribers subscription svn tags teams trees"""
_PULL_LINKS = "comments commits html issue review_comment review_comments statuses"


def _identity(url, links, number):
    addresses = {f"{name}_url": f"{url}/{name}" for name in links.split()}
    return {"id": number, "node_id": f"N_{number}", "url": url, **addresses}


def user(api, login):
    known = _identity(f"{api}/users/{login}", _USER_LINKS, crc32(login.encode()))
    return {**known, "login": login, "gravatar_id": "", "site_admin": False, "type": "User"}


def repository(api, full_name, time):
    owner, name = full_name.split("/")
    counts = "forks forks_count open_issues open_issues_count size stargazers_count watchers"
    flags = "archived disabled fork has_downloads has_pages has_projects has_wiki private"
    return {
        **_identity(f"{api}/repos/{full_name}", _REPOSITORY_LINKS, 1),
        **dict.fromkeys([*counts.split(), "watchers_count"], 0),
        **dict.fromkeys(flags.split(), False),
        **dict.fromkeys(["description", "homepage", "language", "license", "mirror_url"]),
        **dict.fromkeys(["created_at", "pushed_at", "updated_at"], time),
        "name": name,
        "full_name": full_name,
        "owner": user(api, owner),
        "default_branch": "main",
        "has_issues": True,
    }


def label(base, name):
    return {
        **_identity(f"{base}/labels/{quote(name, safe='')}", "", crc32(name.encode())),
        **dict.fromkeys(["description", "archived_at", "archived_by"]),
        "name": name,
        "color": "ededed",
        "default": False,
    }


def issue(base, number, title, body, author, time):
    return {
        **_identity(f"{base}/issues/{number}", "comments events html labels", 9000 + number),
        **dict.fromkeys(["assignee", "closed_at", "milestone", "state_reason"]),
        "repository_url": base,
        "number": number,
        "title": title,
        "body": body,
        "user": author,
        "labels": [],
        "comments": 0,
        "state": "open",
        "locked": False,
        "author_association": "COLLABORATOR",
        "created_at": time,
        "updated_at": time,
    }


def comment(base, number, issue_url, body, author, time):
    known = _identity(f"{base}/issues/comments/{number}", "html", number)
    times = {"created_at": time, "updated_at": time}
    return {**known, **times, "issue_url": issue_url, "body": body, "user": author}


def pull_request(its_issue, repo, branches, draft):
    """`branches` has the name and the commit of the `head` and the `base`."""
    url, owner = f"{repo['url']}/pulls/{its_issue['number']}", repo["owner"]
    merged_at = its_issue["pull_request"]["merged_at"]
    shared = """number title body user labels state locked assignee milestone author_association
        created_at updated_at closed_at comments"""
    return {
        **_identity(url, f"{_PULL_LINKS} diff patch", 7000 + its_issue["number"]),
        **{name: its_issue[name] for name in shared.split()},
        **{
            side: {"label": f"{owner['login']}:{ref}", "ref": ref, "sha": sha}
            | {"repo": repo, "user": owner}
            for side, (ref, sha) in branches.items()
        },
        **dict.fromkeys(["auto_merge", "merge_commit_sha", "mergeable", "merged_by"]),
        **dict.fromkeys(["additions", "changed_files", "commits", "deletions"], 1),
        "_links": {name: {"href": url} for name in [*_PULL_LINKS.split(), "self"]},
        "draft": draft,
        "merged": merged_at is not None,
        "merged_at": merged_at,
        "mergeable_state": "unknown",
        "maintainer_can_modify": False,
        "review_comments": 0,
    }


def release(base, number, tag, body, author, time):
    return {
        **_identity(f"{base}/releases/{number}", "assets html tarball upload zipball", number),
        "tag_name": tag,
        "name": tag,
        "body": body,
        "author": author,
        "target_commitish": "main",
        "draft": False,
        "prerelease": False,
        "assets": [],
        "created_at": time,
        "published_at": time,
    }
