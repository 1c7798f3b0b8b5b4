//! Where record data has names.

use hickory_server::proto::rr::Name;
use hickory_server::proto::serialize::binary::{BinDecodable, BinDecoder};

/// Record data as it is, but with names spelled out in the types that a sender may have
/// compressed (RFC 3597, section 4): their pointers would mean nothing in our message.
/// Returns `None` if the data lacks its names, or goes on where a name must be last.
pub fn spell_out(decoder: &mut BinDecoder<'_>, code: u16, end: usize) -> Option<Vec<u8>> {
    spell(decoder, code, end, |byte| *byte)
}

/// The same for data that stands alone, with its names in lower case.
pub fn with_lower_names(data: &[u8], code: u16) -> Option<Vec<u8>> {
    spell(
        &mut BinDecoder::new(data),
        code,
        data.len(),
        u8::to_ascii_lowercase,
    )
}

fn spell(
    decoder: &mut BinDecoder<'_>,
    code: u16,
    end: usize,
    letter: impl Fn(&u8) -> u8,
) -> Option<Vec<u8>> {
    // Bytes, then strings, then names, then the rest.
    let (fixed, strings, names) = match code {
        // NS, MD, MF, CNAME, MB, MG, MR, PTR, NXT, DNAME
        2..=5 | 7..=9 | 12 | 30 | 39 => (0, 0, 1),
        // SOA, MINFO, RP
        6 | 14 | 17 => (0, 0, 2),
        // MX, AFSDB, RT, KX
        15 | 18 | 21 | 36 => (2, 0, 1),
        // SIG, PX, SRV and NAPTR
        24 => (18, 0, 1),
        26 => (2, 0, 2),
        33 => (6, 0, 1),
        35 => (4, 3, 1),
        _ => (0, 0, 0),
    };
    let start = decoder.index();
    decoder.read_slice(fixed).ok()?;
    for _ in 0..strings {
        decoder.read_character_data().ok()?;
    }
    let mut data = decoder.slice_from(start).ok()?.to_vec();
    for _ in 0..names {
        for label in Name::read(decoder).ok()?.iter() {
            data.push(label.len() as u8);
            data.extend(label.iter().map(&letter));
        }
        data.push(0);
    }
    let rest = decoder.read_slice(end.checked_sub(decoder.index())?).ok()?;
    let rest = rest.unverified();
    data.extend(rest);
    let ends_well = names == 0 || rest.is_empty() || matches!(code, 6 | 24 | 30);
    (ends_well && u16::try_from(data.len()).is_ok()).then_some(data)
}
