"""Writes a generated log as CSV: ROWS PATH. It has a user for every 10 rows and an item for every 100."""

import sys

from ncf_tf.data import demo


def main(rows: int, path: str) -> None:
    log = demo(users=rows // 10, items=rows // 100, events=rows).to_frame()
    log.astype({"time": "int64"}).sort_values("time").to_csv(path, index=False)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
