// Answers plain UDP queries at an interface's ingress, from replies that the agent has prepared.
//
// It has no DNS policy. A packet that it does not answer goes on exactly as it came. `linux/layout.rs`
// writes the structures that are read here, and `scripts/kernel-program` builds this file.
//
// The verifier checks each function that is not static once, whatever its callers. For a loader
// without CAP_PERFMON, that of Linux 6.12 refuses an instruction that adds different offsets to a
// pointer on different paths. So loops are unrolled, and other offsets are masked.

#include "linux.h"

enum {
  MAX_ADDRESSES = 8,
  MAX_SLOTS = 16,
  MAX_COUNTDOWNS = 32,
  AUDIENCES = 3,
  NAME_WORDS = 32,
  // A message has at most 512 bytes, and its body is what follows the header.
  BODY_WORDS = 63,
  MAX_BODY = 500,
  OPT_LEN = 11,
  BUDGETS = 1024,
};
#define SECOND 1000000000ull
// A lease that seems longer than this was written by another clock.
#define MAX_LEASE (5 * SECOND)
// Each interface may report a thousand questions a second, and half a second's at once.
#define REPORT_COST (SECOND / 1000)
#define REPORT_BURST (SECOND / 2)

struct control { u64 lease, epoch, is_stopped, seed, sample_shift, address_count, addresses[MAX_ADDRESSES][2]; };

// A record holds until the epoch changes, its time is up, or one of its slots gets a later stamp.
struct basis { u64 epoch, generation, expires, count; u32 slots[MAX_SLOTS]; };

// The version of a record is odd while the agent writes it.
struct client {
  u64 version, unused[2], address[2], interface, is_behind_veth, audiences[AUDIENCES];
  struct basis basis;
};

// Offsets and the length are those of the body, which ends with an OPT record.
struct shape { u16 length, opt_len, addresses_at, addresses_len, stride, echoed, countdowns, unused; };
struct dns { u16 id; u8 flags[2]; u16 questions, answers, authorities, additionals; };

struct reply {
  u64 version, hits[2], turn, audience, tag, counts_from;
  struct shape shape;
  struct dns header;
  u32 unused;
  struct basis basis;
  u16 ttls_at[MAX_COUNTDOWNS];
  u64 body[BODY_WORDS];
};

// The name is in lower case. The tag has the type, the name's length and the bits below.
struct question { u64 address[2], interface, tag, name[NAME_WORDS]; };
enum { WANTS_AD = 1, HAS_CD = 2, HAS_DO = 4 };

struct sample { u64 address[2]; u32 place, shift; };
struct totals { u64 answered, passed; };

// What one CPU is working on. The reply is built over the query.
struct work {
  struct ethernet ethernet;
  union { struct ipv4 v4; struct ipv6 v6; };
  struct { struct udp udp; struct dns dns; u8 body[1024 + 16]; } __attribute__((aligned(4))) message;
  struct question question;
  struct shape shape;
  u64 now, epoch, hash, last_mask, audiences[AUDIENCES], turn, address_sum;
  u32 udp_at, body_len, name_len, place;
  u8 is_v6, is_offloaded, has_edns, is_behind_veth;
};

// The agent sets the sizes of the stamps, the records and their places.
MAP(control, ARRAY, u32, struct control, 1, MMAPABLE);
MAP(work, PERCPU_ARRAY, u32, struct work, 1, 0);
MAP(totals, PERCPU_ARRAY, u32, struct totals, 1, 0);
MAP(budgets, ARRAY, u32, u64, BUDGETS, 0);
MAP(stamps, ARRAY, u32, u64, 1, MMAPABLE);
MAP(clients, ARRAY, u32, struct client, 1, MMAPABLE);
MAP(replies, ARRAY, u32, struct reply, 1, MMAPABLE);
// These lead from a hash to a place. The record there says whether it is the one that is meant.
MAP(client_places, HASH, u64, u32, 1, 0);
MAP(reply_places, HASH, u64, u32, 1, 0);
RING(questions, 1 << 19);
RING(samples, 1 << 19);

INLINE void *at(void *map, u32 index) { return map_lookup_elem(map, &index); }

#define WORK(otherwise) struct work *w = at(&work, 0); if (!w) return otherwise

INLINE u64 mix(u64 hash, u64 word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
  return hash ^ hash >> 29;
}

// An atomic operation, because it orders the reads around it on every architecture.
INLINE u64 version_of(u64 *version) { return __sync_fetch_and_add(version, 0); }

INLINE int holds(const struct basis *basis, const struct work *w) {
  if (basis->epoch != w->epoch || basis->expires <= w->now) return 0;
  UNROLLED for (u32 i = 0; i < MAX_SLOTS; i++) {
    if (i >= basis->count) break;
    volatile u64 *stamp = at(&stamps, basis->slots[i]);
    if (!stamp || *stamp > basis->generation) return 0;
  }
  return 1;
}

INLINE u16 fold(u64 sum) {
  UNROLLED for (int i = 0; i < 4; i++) sum = (sum & 0xffff) + (sum >> 16);
  return sum;
}

INLINE u64 sum_of(const void *bytes, const int length) {
  u64 sum = 0;
  UNROLLED for (int i = 0; i < length / 4; i++) sum += ((const alias32 *)bytes)[i];
  return sum;
}

INLINE u16 pseudo_header_sum(const struct work *w) {
  return fold(w->address_sum + swap16(UDP) + w->message.udp.length);
}

// The sum of the datagram and its pseudo-header, which is 0xffff if its checksum is right.
FUNCTION int datagram_sum(void) {
  WORK(0);
  u64 length = bounded(w->body_len, 511);
  *(alias32 *)(w->message.body + length) = 0;
  u32 body = csum_diff(0, 0, w->message.body, bounded(length + 3, 508), 0);
  return fold(pseudo_header_sum(w) + sum_of(&w->message, 20) + body);
}

// Whether the packet is UDP to one of the addresses, with a sound IP header of the usual length.
FUNCTION int read_ip(struct __sk_buff *skb) {
  WORK(0);
  struct control *c = at(&control, 0);
  u64 *source = w->question.address, target[2];
  w->is_v6 = skb->protocol == swap16(ETHERNET_IPV6);
  if (w->is_v6) {
    w->udp_at = sizeof w->ethernet + sizeof w->v6;
    if (skb_load_bytes(skb, sizeof w->ethernet, &w->v6, sizeof w->v6) || w->v6.next != UDP) return 0;
    if ((w->v6.version & 0xf0) != 0x60 || swap16(w->v6.length) + w->udp_at != skb->len) return 0;
    source[0] = w->v6.source[0], source[1] = w->v6.source[1];
    target[0] = w->v6.target[0], target[1] = w->v6.target[1];
    if (is_mapped(source) || is_mapped(target)) return 0;
    w->address_sum = sum_of(w->v6.source, 32);
  } else {
    w->udp_at = sizeof w->ethernet + sizeof w->v4;
    if (skb_load_bytes(skb, sizeof w->ethernet, &w->v4, sizeof w->v4) || w->v4.protocol != UDP) return 0;
    if (w->v4.version != 0x45 || w->v4.fragment & ~swap16(DONT_FRAGMENT)) return 0;
    if (swap16(w->v4.length) + sizeof w->ethernet != skb->len || fold(sum_of(&w->v4, 20)) != 0xffff) return 0;
    source[0] = 0, source[1] = mapped(w->v4.source);
    target[0] = 0, target[1] = mapped(w->v4.target);
    w->address_sum = (u64)w->v4.source + w->v4.target;
  }
  UNROLLED for (u32 i = 0; i < MAX_ADDRESSES; i++) {
    if (!c || i >= c->address_count) break;
    if (c->addresses[i][0] == target[0] && c->addresses[i][1] == target[1]) return 1;
  }
  return 0;
}

// Whether the sender has left the checksum to the interface. No helper says so, but one that
// updates a checksum for a change of the data does nothing to such a packet.
INLINE int is_offloaded(struct __sk_buff *skb, struct work *w) {
  u32 field = w->udp_at + __builtin_offsetof(struct udp, checksum);
  u16 after = 0;
  if (l4_csum_replace(skb, field, 0, 1, sizeof after)) return 0;
  if (!skb_load_bytes(skb, field, &after, sizeof after) && after == w->message.udp.checksum) return 1;
  skb_store_bytes(skb, field, &w->message.udp.checksum, sizeof after, 0);
  return 0;
}

// Whether the datagram is whole and has a right checksum.
FUNCTION int read_datagram(struct __sk_buff *skb) {
  WORK(0);
  u64 length = skb->len - w->udp_at, head = sizeof(struct udp) + sizeof(struct dns);
  if (skb->gso_size || skb->vlan_present || length < head || length > head + MAX_BODY) return 0;
  if (skb_load_bytes(skb, 0, &w->ethernet, sizeof w->ethernet) || w->ethernet.type != skb->protocol) return 0;
  if ((w->ethernet.source[0] | w->ethernet.target[0]) & swap16(0x100)) return 0;
  w->body_len = length - head;
  if (skb_load_bytes(skb, w->udp_at, &w->message, head + bounded(w->body_len, 511))) return 0;
  struct udp *udp = &w->message.udp;
  if (swap16(udp->length) != length || !udp->source) return 0;
  w->is_offloaded = udp->checksum == pseudo_header_sum(w) && is_offloaded(skb, w);
  return w->is_offloaded || (udp->checksum ? datagram_sum() == 0xffff : !w->is_v6);
}

// Takes the name up to the first zero byte. It need not be checked, as it gets a reply only if it
// equals a sound one.
FUNCTION int read_name(u64 hash) {
  WORK(0);
  const u64 ones = 0x0101010101010101, tops = ones << 7;
  UNROLLED for (u32 i = 0; i < NAME_WORDS; i++) {
    u64 word = ((alias64 *)w->message.body)[i], low = word & ~tops;
    u64 capitals = (low + ones * (128 - 'A')) & ~(low + ones * (127 - 'Z')) & ~word & tops;
    u64 zeros = (word - ones) & ~word & tops, mask = zeros ^ (zeros - 1);
    w->question.name[i] = (word | capitals >> 2) & mask;
    hash = mix(hash, w->question.name[i]);
    if (zeros) {
      w->hash = hash, w->last_mask = mask;
      w->name_len = 8 * i + ((mask & ones) * ones >> 56);
      return 1;
    }
  }
  return 0;
}

INLINE u16 number_at(const u8 *bytes) { return bytes[0] << 8 | bytes[1]; }

// Whether it is what `PlainQuery` takes, with at most two options.
FUNCTION int read_query(u64 seed) {
  WORK(0);
  struct dns *dns = &w->message.dns;
  if (dns->flags[0] & 0xf8 || dns->questions != swap16(1) || dns->answers || dns->authorities) return 0;
  if (dns->additionals & ~swap16(1) || !read_name(seed)) return 0;
  u8 *tail = w->message.body + bounded(w->name_len, 511), *opt = tail + 4;
  u64 end = w->name_len + 4, bits = (dns->flags[1] & 0x20 ? WANTS_AD : 0) | (dns->flags[1] & 0x10 ? HAS_CD : 0);
  if (number_at(tail + 2) != 1) return 0;
  w->has_edns = dns->additionals != 0;
  if (w->has_edns) {
    end += OPT_LEN;
    if (opt[0] || number_at(opt + 1) != 41 || opt[6] || end + number_at(opt + 9) != w->body_len) return 0;
    if (opt[7] & 0x80) bits |= WANTS_AD | HAS_DO;
    UNROLLED for (int i = 0; i < 2; i++) {
      if (end >= w->body_len) break;
      u8 *option = w->message.body + bounded(end, 511);
      // A cookie, or padding.
      if (number_at(option) != 10 && number_at(option) != 12) return 0;
      end += 4 + number_at(option + 2);
    }
  }
  w->question.tag = number_at(tail) | bits << 16 | (u64)w->name_len << 32;
  return end == w->body_len;
}

// Finds which audiences the sender belongs to.
FUNCTION int find_client(u64 seed) {
  WORK(0);
  struct question *q = &w->question;
  u64 hash = mix(mix(mix(seed, q->address[0]), q->address[1]), q->interface);
  u32 *place = map_lookup_elem(&client_places, &hash);
  struct client *client = place ? at(&clients, *place) : 0;
  if (!client) return 0;
  u64 version = version_of(&client->version);
  if (client->address[0] != q->address[0] || client->address[1] != q->address[1]) return 0;
  if (version & 1 || client->interface != q->interface || !holds(&client->basis, w)) return 0;
  UNROLLED for (int i = 0; i < AUDIENCES; i++) w->audiences[i] = client->audiences[i];
  w->is_behind_veth = client->is_behind_veth;
  return version_of(&client->version) == version;
}

// Whether the reply at the work's place is to the work's name.
FUNCTION int has_name(void) {
  WORK(0);
  struct reply *reply = at(&replies, w->place);
  if (!reply) return 0;
  u64 last = bounded((w->name_len - 1) / 8, NAME_WORDS - 1);
  u64 difference = (reply->body[last] & w->last_mask) ^ w->question.name[last];
  UNROLLED for (u32 i = 0; i < NAME_WORDS - 1; i++) {
    if (i >= last) break;
    difference |= reply->body[i] ^ w->question.name[i];
  }
  return !difference;
}

FUNCTION int copy_body(void) {
  WORK(0);
  struct reply *reply = at(&replies, w->place);
  if (!reply) return 0;
  UNROLLED for (u32 i = 0; i < BODY_WORDS; i++) {
    if (8 * i >= w->shape.length) break;
    ((alias64 *)w->message.body)[i] = reply->body[i];
  }
  return 1;
}

FUNCTION int count_down(void) {
  WORK(0);
  struct reply *reply = at(&replies, w->place);
  if (!reply || w->now < reply->counts_from) return 0;
  u32 age = (w->now - reply->counts_from) / SECOND;
  UNROLLED for (u32 i = 0; i < MAX_COUNTDOWNS; i++) {
    if (i >= w->shape.countdowns) break;
    alias32 *ttl = (alias32 *)(w->message.body + bounded(reply->ttls_at[i], 511));
    *ttl = __builtin_bswap32(__builtin_bswap32(*ttl) - age);
  }
  return 1;
}

// Puts the audience's reply in place of the query, if there is a fresh one.
FUNCTION int find_reply(u64 audience) {
  WORK(0);
  u64 hash = mix(mix(w->hash, w->question.tag), audience);
  u32 *place = audience ? map_lookup_elem(&reply_places, &hash) : 0;
  if (!place) return 0;
  w->place = *place;
  struct reply *reply = at(&replies, w->place);
  if (!reply) return 0;
  u64 version = version_of(&reply->version);
  if (version & 1 || reply->audience != audience || reply->tag != w->question.tag) return 0;
  if (!has_name() || !holds(&reply->basis, w)) return 0;
  w->shape = reply->shape;
  struct dns header = reply->header;
  if (!copy_body() || (w->shape.countdowns && !count_down())) return 0;
  if (version_of(&reply->version) != version) return 0;

  header.id = w->message.dns.id;
  header.flags[0] |= w->message.dns.flags[0] & w->shape.echoed;
  if (!w->has_edns) header.additionals = swap16(swap16(header.additionals) - 1);
  w->message.dns = header;
  w->body_len = w->shape.length - (w->has_edns ? 0 : w->shape.opt_len);
  w->turn = __sync_fetch_and_add(&reply->turn, 1);
  __sync_fetch_and_add(&reply->hits[bounded(w->has_edns, 1)], 1);
  return 1;
}

#define EXCHANGE(a, b) do { __auto_type held = a; a = b; b = held; } while (0)

FUNCTION int address_reply(void) {
  WORK(0);
  struct udp *udp = &w->message.udp;
  u16 length = sizeof *udp + sizeof(struct dns) + w->body_len;
  UNROLLED for (int i = 0; i < 3; i++) EXCHANGE(w->ethernet.source[i], w->ethernet.target[i]);
  if (w->is_v6) {
    UNROLLED for (int i = 0; i < 2; i++) EXCHANGE(w->v6.source[i], w->v6.target[i]);
    w->v6.version = 0x60, w->v6.length = swap16(length), w->v6.hops = 64;
  } else {
    w->v4 = (struct ipv4){.version = 0x45, .length = swap16(length + sizeof w->v4), .fragment = swap16(DONT_FRAGMENT),
                          .hops = 64, .protocol = UDP, .source = w->v4.target, .target = w->v4.source};
    w->v4.checksum = ~fold(sum_of(&w->v4, 20));
  }
  *udp = (struct udp){.source = udp->target, .target = udp->source, .length = swap16(length)};
  // The packet stays one whose checksum is left to the interface, if the query was.
  udp->checksum = w->is_offloaded ? pseudo_header_sum(w) : (u16)~datagram_sum() ?: 0xffff;
  return 1;
}

INLINE long store_part(struct __sk_buff *skb, struct work *w, u32 to, u32 from, u32 length) {
  u32 body_at = w->udp_at + sizeof(struct udp) + sizeof(struct dns);
  return skb_store_bytes(skb, body_at + to, w->message.body + bounded(from, 511), bounded(length - 1, 511) + 1, 0);
}

// Returns what is to become of the packet.
FUNCTION int send_reply(struct __sk_buff *skb) {
  WORK(NEXT);
  u32 head = sizeof(struct udp) + sizeof(struct dns);
  // The name as the client spelled it.
  if (skb_load_bytes(skb, w->udp_at + head, w->message.body, bounded(w->name_len - 1, 255) + 1)) return NEXT;
  if (!address_reply() || skb_change_tail(skb, w->udp_at + head + w->body_len, 0)) return NEXT;
  long failed = skb_store_bytes(skb, 0, &w->ethernet, sizeof w->ethernet, 0);
  failed |= skb_store_bytes(skb, sizeof w->ethernet, &w->v6, w->is_v6 ? sizeof w->v6 : sizeof w->v4, 0);
  failed |= skb_store_bytes(skb, w->udp_at, &w->message, head + bounded(w->body_len, 511), 0);
  // Addresses have an even size, so their order makes no difference to the checksum.
  u32 start = w->shape.addresses_at, all = w->shape.addresses_len;
  u32 skipped = all ? w->turn * w->shape.stride % all : 0;
  if (skipped) {
    failed |= store_part(skb, w, start, start + skipped, all - skipped);
    failed |= store_part(skb, w, start + all - skipped, start, skipped);
  }
  if (failed) return DROP;
  if (!w->is_behind_veth) return redirect(skb->ifindex, 0);
  // Straight into the pod. A CNI's program on the way out would drop a reply to a query that it has not seen.
  skb_change_type(skb, PACKET_HOST);
  return redirect_peer(skb->ifindex, 0);
}

// Tells the agent of a question that goes on to the Service.
INLINE void report(struct work *w) {
  u64 *due = at(&budgets, w->question.interface % BUDGETS);
  if (!due || *due > w->now + REPORT_BURST) return;
  *due = (*due > w->now ? *due : w->now) + REPORT_COST;
  ringbuf_output(&questions, &w->question, __builtin_offsetof(struct question, name) + bounded(w->name_len, 255), 0);
}

INLINE void sample(struct work *w, u32 shift) {
  if (get_prandom_u32() & ((1 << shift) - 1)) return;
  struct sample sample = {{w->question.address[0], w->question.address[1]}, w->place, shift};
  ringbuf_output(&samples, &sample, sizeof sample, NO_WAKEUP);
}

SECTION("classifier") int bcsdns_respond(struct __sk_buff *skb) {
  if (skb->protocol != swap16(ETHERNET_IPV4) && skb->protocol != swap16(ETHERNET_IPV6)) return NEXT;
  if (!read_ip(skb)) return NEXT;
  WORK(NEXT);
  volatile struct control *c = at(&control, 0);
  struct totals *total = at(&totals, 0);
  struct udp *udp = &w->message.udp;
  if (!c || !total || skb_load_bytes(skb, w->udp_at, udp, sizeof *udp) || udp->target != swap16(53)) return NEXT;

  w->now = ktime_get_ns(), w->epoch = c->epoch, w->question.interface = skb->ifindex;
  int verdict = NEXT;
  if (!c->is_stopped && c->lease - w->now <= MAX_LEASE && read_datagram(skb) && read_query(c->seed)) {
    if (find_client(c->seed) && (find_reply(w->audiences[0]) || find_reply(w->audiences[1]) || find_reply(w->audiences[2])))
      verdict = send_reply(skb);
    else
      report(w);
  }
  total->passed += verdict == NEXT;
  total->answered += verdict != NEXT;
  if (verdict != NEXT) sample(w, c->sample_shift & 31);
  return verdict;
}

SECTION("license") char licence[] = "Dual MIT/GPL";
