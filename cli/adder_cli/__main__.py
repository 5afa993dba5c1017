from adder_cli.main import main

main()
