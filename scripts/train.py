"""The same as `ncf-tf train`."""

import sys

from ncf_tf.cli.app import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
