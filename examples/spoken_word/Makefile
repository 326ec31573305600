# The example without CMake. For a Raspberry Pi 4:
#   make TARGET=cortex-a72 CC=aarch64-linux-gnu-gcc

INGOT ?= ingot
TARGET ?= native
CFLAGS ?= -O2
OUT ?= build/$(TARGET)

$(OUT)/listen: main.c listener.c wav.c listener.h wav.h $(OUT)/libwake.a
	$(CC) $(CFLAGS) -I$(OUT) $(filter-out %.h,$^) -o $@

# This writes wake.h too, and runs again when the model or the compiler changes.
$(OUT)/libwake.a: wake.pt2 $(shell command -v $(INGOT))
	$(INGOT) compile $< -o $(OUT) --target $(TARGET) --stream wave:1=320 --int16-input wave
