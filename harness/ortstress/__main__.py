from ortstress.cli import main

main()
