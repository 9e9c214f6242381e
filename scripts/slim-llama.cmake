# llama-cpp-python forces llama.cpp's "common" library on, though its bindings never load it.
# Included after each project() call, this plain variable shadows the forced one.
set(LLAMA_BUILD_COMMON OFF)
