// The part of Linux's interface to eBPF that the responder uses. With it, building needs no headers
// of the machine, and one object serves every little-endian architecture.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef u32 __attribute__((may_alias)) alias32;
typedef u64 __attribute__((may_alias)) alias64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define FUNCTION __attribute__((noinline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#define swap16(number) __builtin_bswap16(number)

enum { HASH = 1, ARRAY = 2, PERCPU_ARRAY = 6, RINGBUF = 27, MMAPABLE = 1 << 10, NO_WAKEUP = 1 };
#define MAP(name, kind, key_type, value_type, entries, flags) \
  struct { int (*type)[kind], (*max_entries)[entries], (*map_flags)[flags]; key_type *key; value_type *value; } name SECTION(".maps")
#define RING(name, bytes) struct { int (*type)[RINGBUF], (*max_entries)[bytes]; } name SECTION(".maps")

// What becomes of a packet. With NEXT, the interface's other programs get it.
enum { NEXT = -1, DROP = 2 };
enum { PACKET_HOST = 0 };

struct __sk_buff {
  u32 len, pkt_type, mark, queue_mapping, protocol, vlan_present, vlan_tci, vlan_proto, priority;
  u32 ingress_ifindex, ifindex, others[33], gso_size;
};

static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static u64 (*const ktime_get_ns)(void) = (void *)5;
static u32 (*const get_prandom_u32)(void) = (void *)7;
static long (*const skb_store_bytes)(void *skb, u32 offset, const void *from, u64 length, u64 flags) = (void *)9;
static long (*const l4_csum_replace)(void *skb, u32 offset, u64 from, u64 to, u64 flags) = (void *)11;
static long (*const redirect)(u32 interface, u64 flags) = (void *)23;
static long (*const skb_load_bytes)(const void *skb, u32 offset, void *to, u64 length) = (void *)26;
static long (*const csum_diff)(void *from, u64 from_length, void *to, u64 to_length, u32 seed) = (void *)28;
static long (*const skb_change_type)(void *skb, u32 type) = (void *)32;
static long (*const skb_change_tail)(void *skb, u32 length, u64 flags) = (void *)38;
static long (*const ringbuf_output)(void *ring, void *data, u64 length, u64 flags) = (void *)130;
static long (*const redirect_peer)(u32 interface, u64 flags) = (void *)155;

// Masks a number in a way that the compiler cannot leave out, so that the verifier sees its bounds.
INLINE u64 bounded(u64 number, const u64 mask) {
  asm volatile("" : "+r"(number));
  number &= mask;
  asm volatile("" : "+r"(number));
  return number;
}

enum { ETHERNET_IPV4 = 0x0800, ETHERNET_IPV6 = 0x86dd, UDP = 17, DONT_FRAGMENT = 0x4000 };
struct ethernet { u16 target[3], source[3], type; };
struct ipv4 { u8 version, service; u16 length, id, fragment; u8 hops, protocol; u16 checksum; u32 source, target; };
struct ipv6 { u32 version; u16 length; u8 next, hops; u64 source[2], target[2]; };
struct udp { u16 source, target, length, checksum; };

// The second half of the IPv6 form of an IPv4 address.
INLINE u64 mapped(u32 address) { return (u64)address << 32 | 0xffff0000; }
INLINE int is_mapped(const u64 *address) { return !address[0] && (u32)address[1] == 0xffff0000; }
