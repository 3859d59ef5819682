from framesift.cli.main import main

main()
