/* Scalar events and the TFRecord frame. The reference for both is in Python, in _events/scalars.py
 * and _formats/tfrecord.py, and tests hold the bytes equal. */

#include "native.h"

#include <string.h>

static uint32_t crc_table[256];

static uint32_t crc_by_table(uint32_t crc, const uint8_t *data, size_t size) {
    for (size_t at = 0; at < size; at++)
        crc = crc_table[(crc ^ data[at]) & 255] ^ (crc >> 8);
    return crc;
}

#if defined(__x86_64__)
#include <nmmintrin.h>
#define CRC_TARGET __attribute__((target("sse4.2")))
#define HAS_CRC_INSTRUCTION __builtin_cpu_supports("sse4.2")
#define CRC_OF_8 _mm_crc32_u64
#define CRC_OF_1 _mm_crc32_u8
#elif defined(__ARM_FEATURE_CRC32) && defined(__AARCH64EL__)
#include <arm_acle.h>
#define CRC_TARGET
#define HAS_CRC_INSTRUCTION true
#define CRC_OF_8 __crc32cd
#define CRC_OF_1 __crc32cb
#endif

#ifdef CRC_TARGET
CRC_TARGET static uint32_t crc_by_hardware(uint32_t crc, const uint8_t *data, size_t size) {
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, data, 8);
        crc = (uint32_t)CRC_OF_8(crc, word);
    }
    for (; size; data++, size--)
        crc = CRC_OF_1(crc, *data);
    return crc;
}
#else
#define HAS_CRC_INSTRUCTION false
#define crc_by_hardware crc_by_table
#endif

static uint32_t (*crc32c)(uint32_t, const uint8_t *, size_t); /* set at import */

void choose_checksum(bool may_use_hardware) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
        crc_table[byte] = crc;
    }
    crc32c = crc_by_table;
    if (may_use_hardware && HAS_CRC_INSTRUCTION)
        crc32c = crc_by_hardware;
}

static uint32_t masked_crc(const uint8_t *data, size_t size) {
    uint32_t crc = ~crc32c(UINT32_MAX, data, size);
    return ((crc >> 15) | (crc << 17)) + 0xa282ead8;
}

static uint8_t *put_little_endian(uint8_t *out, uint64_t number, int size) {
    for (int at = 0; at < size; at++)
        out[at] = (uint8_t)(number >> (8 * at));
    return out + size;
}

static uint8_t *put_varint(uint8_t *out, uint64_t number) {
    for (; number >= 128; number >>= 7)
        *out++ = (uint8_t)(number | 128);
    *out++ = (uint8_t)number;
    return out;
}

/* Writes `size + FRAME_BYTES` bytes. */
void frame(uint8_t *out, const uint8_t *payload, size_t size) {
    put_little_endian(out, size, 8);
    put_little_endian(out + 8, masked_crc(out, 8), 4);
    memcpy(out + HEADER_BYTES, payload, size);
    put_little_endian(out + HEADER_BYTES + size, masked_crc(payload, size), 4);
}

/* Of a record that `frame` made, whose length fits in three bytes. */
size_t framed_size(const uint8_t *record) {
    return (size_t)(record[0] | record[1] << 8 | record[2] << 16) + FRAME_BYTES;
}

/* One `Summary.Value`, in at most `tag_size + VALUE_BYTES` bytes. Returns its end. */
uint8_t *put_value(uint8_t *out, const char *tag, size_t tag_size, float number) {
    uint8_t length[10];
    size_t length_size = (size_t)(put_varint(length, tag_size) - length);
    uint32_t bits;
    memcpy(&bits, &number, 4);

    *out++ = 0x0a; /* Summary.value */
    out = put_varint(out, 1 + length_size + tag_size + 5);
    *out++ = 0x0a; /* Value.tag */
    out = put_varint(out, tag_size);
    memcpy(out, tag, tag_size);
    out += tag_size;
    *out++ = 0x15; /* Value.simple_value */
    return put_little_endian(out, bits, 4);
}

/* Makes an `Event` of these values, in the `EVENT_HEAD_BYTES` before them. Returns its start. */
uint8_t *prepend_event_head(uint8_t *values, size_t size, double wall_time, int64_t step) {
    uint8_t head[EVENT_HEAD_BYTES], *out = head;
    uint64_t bits;
    memcpy(&bits, &wall_time, 8);

    *out++ = 0x09; /* Event.wall_time */
    out = put_little_endian(out, bits, 8);
    if (step) {
        *out++ = 0x10; /* Event.step */
        out = put_varint(out, (uint64_t)step);
    }
    *out++ = 0x2a; /* Event.summary */
    out = put_varint(out, size);
    return memcpy(values - (out - head), head, (size_t)(out - head));
}
