# Removes from the LLVM IR in FILE all that ties it to a CPU. The module flags go too: on ARM they
# would become ELF attributes for the sizes of wchar_t and enums, about which linkers warn.

file(READ ${FILE} text)
string(REGEX REPLACE "\n(target triple|!llvm.module.flags|!llvm.ident)[^\n]*" "" text "${text}")
string(REGEX REPLACE
       " \"(target-cpu|target-features|tune-cpu|use-soft-float|frame-pointer|min-legal-vector-width)\"=\"[^\"]*\""
       "" text "${text}")
file(WRITE ${FILE} "${text}")
