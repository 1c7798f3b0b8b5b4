//! Makes the certificates of a group, and those of its mirrors.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// The contents of [`Self::FILES`], in PEM form.
pub struct Certificates(pub [Vec<u8>; 3]);

impl Certificates {
    pub const FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];
    /// The authority of the mirrors, which their folder and the members' both have.
    pub const MIRRORS_FILE: &str = "mirrors.crt";

    pub fn files(self) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
        Self::FILES.into_iter().zip(self.0)
    }

    /// The files of a mirror's folder, by name. Its certificate is from an authority of its own,
    /// which a member that does not know of mirrors refuses. `authority` is the group's.
    pub fn for_mirrors(authority: Vec<u8>) -> Result<Vec<(&'static str, Vec<u8>)>, rcgen::Error> {
        let Self([mirrors, chain, key]) = Self::named("mirrors' authority", "mirror")?;
        let files = Self([authority, chain, key]).files();
        Ok(files.chain([(Self::MIRRORS_FILE, mirrors)]).collect())
    }

    /// A new authority, and one certificate from it for all nodes. The authority's key is thrown away, so
    /// it signs nothing else. Neither expires, as that would stop a group that nobody tends.
    pub fn generate() -> Result<Self, rcgen::Error> {
        Self::named("authority", "peer")
    }

    fn named(authority: &str, holder: &str) -> Result<Self, rcgen::Error> {
        let named = |name: &str| {
            let mut params = CertificateParams::default();
            params
                .distinguished_name
                .push(DnType::CommonName, format!("bcsdns {name}"));
            params
        };
        let mut authority = named(authority);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let (authority, key) = (
            CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?,
            KeyPair::generate()?,
        );
        let mut peer = named(holder);
        peer.is_ca = IsCa::ExplicitNoCa;
        let peer = peer.signed_by(&key, &authority)?;
        Ok(Self(
            [authority.pem(), peer.pem(), key.serialize_pem()].map(String::into_bytes),
        ))
    }
}
