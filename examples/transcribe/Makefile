# Builds `transcribe`. The first time, export_whisper.py downloads the model and captures it.
# For a Raspberry Pi 5:  make TARGET=cortex-a76 CC=aarch64-linux-gnu-gcc

INGOT ?= ingot
PYTHON ?= python3
TARGET ?= native
CFLAGS ?= -O2
MODEL_FLAGS ?= --quantize int8-dynamic --cache f16
EXPORTED ?= build
OUT ?= build/$(TARGET)

$(OUT)/transcribe: main.c resample.c wav.c resample.h wav.h $(OUT)/libwhisper.a
	$(CC) $(CFLAGS) -I$(EXPORTED) -I$(OUT) $(filter-out %.h,$^) -pthread -lm -o $@

$(OUT)/libwhisper.a: $(EXPORTED)/whisper.ingot $(shell command -v $(INGOT))
	$(INGOT) compile $< -o $(OUT) --target $(TARGET) --with-pool $(MODEL_FLAGS)

# This writes vocabulary.h too.
$(EXPORTED)/whisper.ingot:
	$(PYTHON) export_whisper.py $(EXPORTED) $(EXPORT_FLAGS)
