from ppjax.cli.commands import main

main()
