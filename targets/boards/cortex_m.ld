/* Places a program in the regions BOOT, FLASH and RAM, which the board's script names first. The
 * heap, if there is one, grows from the end of the data towards the stack. */
ENTRY(board_reset)

SECTIONS
{
    .vectors : { KEEP(*(.vectors)) } > BOOT
    .text : { *(.text .text.*) } > FLASH
    .rodata : { *(.rodata .rodata.*) } > FLASH
    .ARM.extab : { *(.ARM.extab*) } > FLASH
    .ARM.exidx : {
        __exidx_start = .;
        *(.ARM.exidx*)
        __exidx_end = .;
    } > FLASH
    .init_array : ALIGN(4) {
        board_constructors_start = .;
        KEEP(*(SORT(.init_array.*) .init_array))
        board_constructors_end = .;
    } > FLASH

    .data : ALIGN(4) {
        board_data_start = .;
        *(.data .data.*)
        . = ALIGN(4);
        board_data_end = .;
    } > RAM AT > FLASH
    board_data_image = LOADADDR(.data);
    .bss (NOLOAD) : ALIGN(4) {
        board_bss_start = .;
        *(.bss .bss.* COMMON)
        . = ALIGN(8);
        board_bss_end = .;
    } > RAM AT > RAM

    PROVIDE(end = board_bss_end);
    PROVIDE(_fini = board_nothing);
    board_stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
