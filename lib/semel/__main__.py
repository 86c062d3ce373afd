from semel.cli import main

main()
