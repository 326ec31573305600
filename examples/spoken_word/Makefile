# The example without CMake. For a Raspberry Pi 4:
#   make TARGET=cortex-a72 CC=aarch64-linux-gnu-gcc

INGOT ?= ingot
TARGET ?= native
CFLAGS ?= -O2
OUT ?= build/$(TARGET)

$(OUT)/listen: main.c recognize.c wav.c recognize.h wav.h $(OUT)/libwords.a
	$(CC) $(CFLAGS) -I$(OUT) $(filter-out %.h,$^) -o $@

# This writes words.h too, and runs again when the model or the compiler changes.
$(OUT)/libwords.a: words.pt2 $(shell command -v $(INGOT))
	$(INGOT) compile $< -o $(OUT) --target $(TARGET)
