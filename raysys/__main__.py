from raysys.cli import main

main()
