from perdure.cli.command_server.client import main

main()
