/* The little that has to be read from x86-64 machine code. */
#include "interleave.h"

typedef struct {
    const uint8_t *opcode;
    bool is_locked;
    size_t operand_bytes;
    /* The prefix f2 or f3, or 0. With most vector opcodes they select a single double or float. */
    uint8_t selector;
} Instruction;

static Instruction decoded(uintptr_t pc) {
    Instruction one = {(const uint8_t *)pc, false, 4};
    for (;; one.opcode++) {
        uint8_t prefix = *one.opcode;
        if (prefix == 0xf0) one.is_locked = true;
        else if (prefix == 0x66) one.operand_bytes = 2;
        else if ((prefix & 0xf8) == 0x48) one.operand_bytes = 8;
        else if (prefix == 0xf2 || prefix == 0xf3) one.selector = prefix;
        else if ((prefix & 0xf8) != 0x40) return one;
    }
}

/* `opcode` follows the escape 0f. Moves of integers have the prefixes of single numbers, and are whole vectors. */
static size_t vector_bytes(uint8_t opcode, uint8_t selector, size_t whole) {
    if (opcode == 0x6f || opcode == 0x7f) return whole;
    if (opcode == 0x12 || opcode == 0x13 || opcode == 0x16 || opcode == 0x17 || opcode == 0x6e || opcode == 0x7e || opcode == 0xd6) return 8;
    return selector == 0xf3 ? 4 : selector == 0xf2 ? 8 : whole;
}

/* How far an access may reach from the address that faulted. Too much only adds a switch point; too little hides one. */
size_t accessed_bytes(uintptr_t pc) {
    static const uint8_t selectors[] = {0, 0, 0xf3, 0xf2};
    Instruction one = decoded(pc);
    const uint8_t *code = one.opcode;
    /* VEX of two bytes, VEX of three, and EVEX. */
    if (*code == 0xc5) return vector_bytes(code[2], selectors[code[1] & 3], 16 << (code[1] >> 2 & 1));
    if (*code == 0xc4 || *code == 0x62) {
        bool is_evex = *code == 0x62;
        size_t whole = 16 << (is_evex ? code[3] >> 5 & 3 : code[2] >> 2 & 1);
        return (code[1] & 7) == 1 ? vector_bytes(code[3 + is_evex], selectors[code[2] & 3], whole) : whole;
    }
    /* After 0f come also conditional moves, and from 80 to cf only integers, apart from a few comparisons and shuffles. */
    bool is_sse = *code == 0x0f && (code[1] & 0xf0) != 0x40 && (code[1] < 0x80 || code[1] >= 0xd0 || code[1] == 0xc2 || code[1] == 0xc6);
    if (is_sse) return vector_bytes(code[1], one.selector, 16);
    return *code == 0x0f && code[1] == 0xc7 ? 16 : one.operand_bytes; /* cmpxchg16b */
}

/* Of an instruction that writes memory: the operand's size if it also loads it with no lock, as `count++` does. Else 0. */
size_t updated_bytes(uintptr_t pc) {
    Instruction one = decoded(pc);
    uint8_t opcode = *one.opcode;
    bool is_arithmetic = (opcode < 0x38 && (opcode & 7) < 2) || (opcode >= 0x80 && opcode <= 0x83);
    bool counts = opcode >= 0xfe && (one.opcode[1] & 0x30) == 0;
    return one.is_locked || !(is_arithmetic || counts) ? 0 : opcode & 1 ? one.operand_bytes : 1;
}

int flags_of_instruction(uintptr_t pc) {
    Instruction one = decoded(pc);
    const uint8_t *code = one.opcode;
    if (*code == 0x86 || *code == 0x87) return SWAP | MAY_BE_A_STORE; /* xchg needs no prefix. */
    if (!one.is_locked) return updated_bytes(pc) ? UPDATES : 0;
    bool adds = *code == 0x0f ? code[1] == 0xc0 || code[1] == 0xc1 : *code <= 0x01 || *code == 0x28 || *code == 0x29 || *code >= 0xfe;
    bool adds_constant = *code >= 0x80 && *code <= 0x83 && ((code[1] & 0x38) == 0 || (code[1] & 0x38) == 0x28);
    return adds || adds_constant ? COUNTER : SWAP;
}

/* `pause` and `tpause` are so slow that an interrupt of a spinning thread mostly comes just after one. */
bool is_at_a_pause(uintptr_t pc) {
    const uint8_t *code = (const uint8_t *)pc;
    if (pc % PAGE < 4 || pc % PAGE > PAGE - 2) return false;
    bool follows_tpause = !memcmp(code - 4, "\x66\x0f\xae", 3) && (code[-1] & 0xf8) == 0xf0;
    return follows_tpause || !memcmp(code - 2, "\xf3\x90", 2) || !memcmp(code, "\xf3\x90", 2);
}
