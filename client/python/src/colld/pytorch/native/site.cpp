/* PyTorch lets go of the GIL before it calls a backend, and to take it again could mean waiting for
 * another thread's time slice. So this reads the thread's own frames as a profiler does. They stand
 * still while the thread is here, and each keeps its code object alive. */
#include "site.h"

#include <Python.h>

#include <algorithm>
#include <cstdint>

namespace colld
{

static std::vector<std::string> skipped_parts;

void skip_sites_in(std::vector<std::string> parts)
{
    skipped_parts = std::move(parts);
}

#if PY_VERSION_HEX >= 0x030f0000 || defined(Py_GIL_DISABLED)

const char *current_site()
{
    return nullptr; /* the layout of this interpreter's frames is not known */
}

#else

/* The start of CPython's _PyInterpreterFrame, which is fixed within a minor version. */
struct Frame {
#if PY_VERSION_HEX < 0x030c0000
    PyObject *function, *globals, *builtins, *locals;
    uintptr_t executable;
    PyObject *object;
    Frame *previous;
    const char *instruction;
#else
    uintptr_t executable; /* from 3.14, with a tag in its lowest bits */
    Frame *previous;
#endif
};

static Frame *innermost_frame(const PyThreadState *thread)
{
#if PY_VERSION_HEX < 0x030d0000
    return reinterpret_cast<Frame *>(thread->cframe->current_frame);
#else
    return reinterpret_cast<Frame *>(thread->current_frame);
#endif
}

static int instruction_offset(Frame *frame, [[maybe_unused]] const PyCodeObject *code)
{
#if PY_VERSION_HEX < 0x030c0000
    return static_cast<int>(frame->instruction - code->co_code_adaptive);
#else
    return PyUnstable_InterpreterFrame_GetLasti(reinterpret_cast<_PyInterpreterFrame *>(frame));
#endif
}

/* Python's own conversion would allocate, which takes the GIL. */
static std::string to_utf8(PyObject *string)
{
    std::string bytes;
    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(string); i++) {
        Py_UCS4 point = PyUnicode_READ_CHAR(string, i);
        int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        bytes += static_cast<char>((more ? 0xff80 >> more : 0) | point >> 6 * more);
        while (more--)
            bytes += static_cast<char>(0x80 | (point >> 6 * more & 0x3f));
    }
    return bytes;
}

/* Empty for code that is not the user's. */
static std::string site_in(PyCodeObject *code, int offset)
{
    std::string path = to_utf8(code->co_filename);
    auto is_in_path = [&](const std::string &part) { return path.find(part) != path.npos; };
    bool is_trampoline = path == "<shim>" || path == "__init__"; /* the interpreter's own */
    if (is_trampoline || std::ranges::any_of(skipped_parts, is_in_path))
        return {};
    return path.substr(path.rfind('/') + 1) + ':' + std::to_string(PyCode_Addr2Line(code, offset));
}

/* Without the GIL no reference can be taken, so a code object is known by more than its address. */
struct Instruction {
    const void *code, *file, *lines;
    int first_line, offset;

    bool operator==(const Instruction &) const = default;
};

/* Finding a line takes time in proportion to the length of its function. */
static const std::string &cached_site_in(PyCodeObject *code, int offset)
{
    static constexpr int slot_bits = 10;
    static thread_local std::vector<std::pair<Instruction, std::string>> cache(1 << slot_bits);
    Instruction key{code, code->co_filename, code->co_linetable, code->co_firstlineno, offset};
    uint64_t hash = (reinterpret_cast<uintptr_t>(code) + offset) * UINT64_C(0x9e3779b97f4a7c15);
    auto &entry = cache[hash >> (64 - slot_bits)];
    if (entry.first != key)
        entry = {key, site_in(code, offset)};
    return entry.second;
}

const char *current_site()
{
    const PyThreadState *thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : nullptr;
    for (Frame *frame = thread ? innermost_frame(thread) : nullptr; frame;
         frame = frame->previous) {
        auto *code = reinterpret_cast<PyCodeObject *>(frame->executable & ~uintptr_t{3});
        if (!code || !PyCode_Check(code))
            continue;
        const std::string &site = cached_site_in(code, instruction_offset(frame, code));
        if (!site.empty())
            return site.c_str();
    }
    return nullptr;
}

#endif

} // namespace colld
