/* Puts the bytes of the file that CLIP names into flash. */
    .section .rodata.clip, "a"
    .global clip_start, clip_end
clip_start:
    .incbin CLIP
clip_end:
