from semel_cli.main import main

main()
