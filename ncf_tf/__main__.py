from ncf_tf.cli.app import main

main()
