/* The kernels' only variables that start as zero are their __shared__ ones. This gathers them, after the dynamic shared memory. */
SECTIONS {
  .shared (NOLOAD) : ALIGN(4096) {
    HIDDEN(dynamic_shared_begin = .);
    . += 256K;
    HIDDEN(static_shared_begin = .);
    *.module.o(.bss .bss.*)
    . = ALIGN(64);
    HIDDEN(static_shared_end = .);
  }
}
INSERT BEFORE .bss;
