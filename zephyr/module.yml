name: ingot
build:
  cmake: zephyr
