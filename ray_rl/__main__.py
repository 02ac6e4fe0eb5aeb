from ray_rl.cli import main

main()
