//! An [`Object`] with its id, as it is kept in memory: one small allocation, which the sources, the
//! log's tail, the records and the store all share, and which is read in place.
//!
//! Packing loses nothing, so the log and the peers see the object that was packed. The bytes are also
//! those of the snapshot file, so a change to their layout is a new format.

pub(super) mod bytes;
mod pod;
mod service;

use std::cell::RefCell;
use std::fmt;

use serde::{Deserialize, Serialize};
use triomphe::{Arc, ThinArc};

pub use bytes::{Cursor, put_number};
pub use pod::PodView;
pub use service::{ClaimRef, EndpointRef, LeftOutRef, PortRef, SetRef, SpecRef};

use super::{Detail, DomainEntry, Interval, Label, MemberCluster, Object, Timestamp, Zone, encode};
use bytes::{put_bytes, put_optional, text};

/// The first byte. The id follows, and then the rest of the object.
#[derive(Clone, Copy)]
enum Tag {
    Spec,
    Set,
    /// A set that holds a [`Detail`].
    Detail,
    Namespace,
    Pod,
    /// The attachment is the whole object.
    Attached,
}

/// What is shared with other objects, or is too rare to be worth packing.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
enum Attachment {
    Template(pod::Template),
    Zone(Zone),
    Domain(Box<DomainEntry>),
    Member(Box<MemberCluster>),
}

/// Cloning one is cheap.
#[derive(Clone)]
pub struct Packed(ThinArc<Option<Arc<Attachment>>, u8>);

thread_local!(static SCRATCH: RefCell<Vec<u8>> = RefCell::default());
/// A thread keeps this much of the memory that it has packed in.
const SCRATCH_BYTES: usize = 4096;

fn put_object(out: &mut Vec<u8>, id: &str, object: &Object) -> (Tag, Option<Attachment>) {
    let attached = |whole| (Tag::Attached, Some(whole));
    match object {
        Object::Service(spec) => {
            service::put_spec(out, spec, id);
            (Tag::Spec, None)
        }
        Object::Endpoints(set) => {
            service::put_set(out, set, id);
            let is_detail = object.is_detail();
            (if is_detail { Tag::Detail } else { Tag::Set }, None)
        }
        Object::Namespace(name) => {
            out.extend(name.as_bytes());
            (Tag::Namespace, None)
        }
        Object::Pod(pod) => {
            let template = pod::put_pod(out, pod, id);
            (Tag::Pod, Some(Attachment::Template(template)))
        }
        Object::Zone(zone) => attached(Attachment::Zone(zone.clone())),
        Object::Domain(entry) => attached(Attachment::Domain(entry.clone())),
        Object::Member(member) => attached(Attachment::Member(member.clone())),
    }
}

impl Packed {
    pub fn new(id: &str, object: &Object) -> Self {
        SCRATCH.with_borrow_mut(|out| {
            out.push(0);
            put_bytes(out, id.as_bytes());
            let (tag, attachment) = put_object(out, id, object);
            out[0] = tag as u8;
            let packed = Self::of(attachment.map(Arc::new), out);
            out.clear();
            out.shrink_to(SCRATCH_BYTES);
            packed
        })
    }

    fn of(attachment: Option<Arc<Attachment>>, bytes: &[u8]) -> Self {
        Self(ThinArc::from_header_and_slice(attachment, bytes))
    }

    fn attachment(&self) -> &Option<Arc<Attachment>> {
        &self.0.header.header
    }

    fn is(&self, tag: Tag) -> bool {
        self.0.slice.first() == Some(&(tag as u8))
    }

    /// The id, and what follows it.
    fn split(&self) -> (&[u8], Cursor<'_>) {
        let mut rest = Cursor(self.0.slice.get(1..).unwrap_or_default());
        (rest.bytes().unwrap_or_default(), rest)
    }

    /// Cheaper than [`Self::id`], and in the same order.
    pub fn id_bytes(&self) -> &[u8] {
        self.split().0
    }

    pub fn id(&self) -> &str {
        text(self.id_bytes())
    }

    /// Roughly the memory that it takes, without what it may share with others.
    pub fn size(&self) -> usize {
        self.0.slice.len() + self.zone().map_or(0, Zone::size)
    }

    /// How many clones of it there are.
    #[cfg(test)]
    pub fn holders(&self) -> usize {
        ThinArc::strong_count(&self.0)
    }

    /// Tells this allocation from any other that exists at the same time.
    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    /// The service that this object is a part of. A detail is a part of none.
    pub fn claim(&self) -> Option<ClaimRef<'_>> {
        let (id, mut rest) = self.is_part().then(|| self.split())?;
        ClaimRef::unpack(&mut rest, id)
    }

    pub fn is_part(&self) -> bool {
        self.is(Tag::Spec) || self.is(Tag::Set)
    }

    pub fn is_set(&self) -> bool {
        self.is(Tag::Set)
    }

    pub fn is_pod(&self) -> bool {
        self.is(Tag::Pod)
    }

    pub fn spec(&self) -> Option<SpecRef<'_>> {
        let (id, mut rest) = self.is(Tag::Spec).then(|| self.split())?;
        SpecRef::unpack(&mut rest, id)
    }

    pub fn set(&self) -> Option<SetRef<'_>> {
        let (id, mut rest) = self.is(Tag::Set).then(|| self.split())?;
        SetRef::unpack(&mut rest, id)
    }

    pub fn detail(&self) -> Option<Detail> {
        self.is(Tag::Detail).then(|| self.unpack()?.detail())?
    }

    pub fn namespace(&self) -> Option<Label> {
        (self.is(Tag::Namespace)).then(|| Label::from_stored(self.split().1.0))
    }

    pub fn pod(&self) -> Option<PodView<'_>> {
        let Attachment::Template(template) = self.attachment().as_deref()? else {
            return None;
        };
        let (id, mut rest) = self.is_pod().then(|| self.split())?;
        PodView::unpack(&mut rest, id, template)
    }

    pub fn zone(&self) -> Option<&Zone> {
        match self.attachment().as_deref()? {
            Attachment::Zone(zone) => Some(zone),
            _ => None,
        }
    }

    pub fn domain(&self) -> Option<&DomainEntry> {
        match self.attachment().as_deref()? {
            Attachment::Domain(entry) => Some(entry),
            _ => None,
        }
    }

    pub fn member(&self) -> Option<&MemberCluster> {
        match self.attachment().as_deref()? {
            Attachment::Member(member) => Some(member),
            _ => None,
        }
    }

    /// It is `None` only for bytes that were never packed, which [`Self::read`] refuses.
    fn unpack(&self) -> Option<Object> {
        let (id, mut rest) = self.split();
        Some(match self.attachment().as_deref() {
            Some(Attachment::Template(_)) => Object::Pod(self.pod()?.to_pod()),
            Some(Attachment::Zone(zone)) => Object::Zone(zone.clone()),
            Some(Attachment::Domain(entry)) => Object::Domain(entry.clone()),
            Some(Attachment::Member(member)) => Object::Member(member.clone()),
            None if self.is(Tag::Spec) => Object::Service(self.spec()?.to_spec()),
            None if self.is(Tag::Namespace) => Object::Namespace(self.namespace()?),
            None => Object::Endpoints(SetRef::unpack(&mut rest, id)?.to_set()),
        })
    }

    pub fn to_object(&self) -> Object {
        self.unpack().unwrap_or(Object::Namespace(Label::LOWEST))
    }

    /// An equal object. Replicas have ids that are next to each other, and so share their labels.
    pub fn beside<'a>(self, neighbours: impl IntoIterator<Item = &'a Self>) -> Self {
        let Some(own) = self.attachment().as_ref().filter(|_| self.is_pod()) else {
            return self;
        };
        let mut templates = (neighbours.into_iter()).filter_map(|it| it.attachment().as_ref());
        match templates.find(|other| *other == own) {
            Some(same) if !Arc::ptr_eq(same, own) => Self::of(Some(same.clone()), &self.0.slice),
            _ => self,
        }
    }

    /// What to hold when a source has `new` and `old` is held. That is `new`, except that a pod
    /// keeps its past, and stays when it is deleted.
    pub fn successor(new: Option<Self>, old: Option<&Self>, seen: Interval) -> Option<Self> {
        let earlier = old.and_then(Self::pod).map(PodView::to_pod);
        let (from, pod) = match (&new, old.zip(earlier.as_ref())) {
            (Some(new), _) if new.is_pod() => (new, new.pod()?.to_pod()),
            (None, Some((old, pod))) if pod.deleted.is_some() => return Some(old.clone()),
            (None, Some((old, pod))) => (old, pod.gone()),
            _ => return new,
        };
        let next = Object::Pod(pod.following(earlier.as_ref(), seen));
        Some(Self::new(from.id(), &next).beside([from]))
    }

    /// Whether `held` would be its own successor.
    pub fn adds_nothing_to(&self, held: &Self) -> bool {
        let any_time = Interval {
            after: None,
            by: Timestamp(0),
        };
        self == held
            || (self.is_pod()
                && Self::successor(Some(self.clone()), Some(held), any_time).as_ref() == Some(held))
    }

    /// Adds it to a block of a snapshot file, in which it follows `previous`.
    pub fn write(&self, out: &mut Vec<u8>, previous: Option<&Self>) {
        put_bytes(out, &self.0.slice);
        let attachment = self.attachment().as_deref().map(|own| {
            let is_repeated = previous.is_some_and(|it| it.attachment().as_deref() == Some(own));
            if is_repeated { Vec::new() } else { encode(own) }
        });
        put_optional(out, attachment.as_deref());
    }

    /// The reverse of [`Self::write`].
    pub fn read(from: &mut Cursor<'_>, previous: Option<&Self>) -> Option<Self> {
        let bytes = from.bytes()?;
        let attachment = match from.optional()? {
            None => None,
            Some([]) => Some(previous?.attachment().clone()?),
            Some(encoded) => Some(Arc::new(rmp_serde::from_slice(encoded).ok()?)),
        };
        let packed = Self::of(attachment, bytes);
        packed.is_sound().then_some(packed)
    }

    fn is_sound(&self) -> bool {
        let (id, mut rest) = self.split();
        match self.attachment().as_deref() {
            Some(Attachment::Template(_)) => self.pod().is_some(),
            Some(_) => self.is(Tag::Attached),
            None if self.is(Tag::Set) || self.is(Tag::Detail) => {
                SetRef::unpack(&mut rest, id).is_some_and(SetRef::has_sound_names)
            }
            None if self.is(Tag::Namespace) => service::is_label(rest.0),
            None => self.spec().is_some_and(SpecRef::has_sound_names),
        }
    }
}

impl PartialEq for Packed {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
            || (self.0.slice == other.0.slice && self.attachment() == other.attachment())
    }
}

impl Eq for Packed {}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {:?}", self.id(), self.to_object())
    }
}

#[cfg(test)]
mod tests;
