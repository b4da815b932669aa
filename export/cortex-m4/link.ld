/* Arm's MPS2 board with the AN386 image. For another board, change MEMORY. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}

ENTRY(reset)

SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > FLASH
    /* The network has sections of its own, so that the firmware can say what it takes. */
    .network_code : { network.o(.text*) } > FLASH
    .network_constants : { network.o(.rodata*) } > FLASH
    .text : { *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata*) *(.eh_frame) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .init_array : { __init_array_start = .; KEEP(*(.init_array*)) __init_array_end = .; } > FLASH
    .fini_array : { __fini_array_start = .; KEEP(*(.fini_array*)) __fini_array_end = .; } > FLASH

    .data : ALIGN(8) {
        data_start = .;
        network.o(.data* .bss* COMMON)
        network_ram_end = .;
        *(.data*)
        data_end = .;
    } > RAM AT > FLASH
    .bss (NOLOAD) : { __bss_start__ = .; *(.bss* COMMON) . = ALIGN(8); __bss_end__ = .; } > RAM

    end = __bss_end__;
    __end__ = end;
    data_in_flash = LOADADDR(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
    network_code_bytes = SIZEOF(.network_code);
    network_constant_bytes = SIZEOF(.network_constants);
}
