//! The key for packets between a holder and a replica of the operator.
//!
//! Each makes an X25519 key pair at its start, and the public halves meet in the Lease. So no Secret is shared
//! between namespaces, and only someone who may write the Lease can pose as either.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use x25519_dalek::{PublicKey, StaticSecret};

use crate::lease::PacketKey;

/// Names the scheme and its version.
const PREFIX: &str = "x25519:";

pub struct KeyPair {
    secret: StaticSecret,
    public: String,
}

impl KeyPair {
    pub fn generate() -> io::Result<Self> {
        let bytes = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        let bytes = bytes.map_err(|_| io::Error::other("the kernel gave no random bytes for a key"))?;
        let secret = StaticSecret::from(bytes.expose());
        let public = format!("{PREFIX}{}", BASE64_STANDARD.encode(PublicKey::from(&secret)));
        Ok(Self { secret, public })
    }

    pub fn public(&self) -> &str {
        &self.public
    }

    /// The key that this pair shares with the owner of `public`, unless that is not a usable key. It holds for
    /// one Lease, so that a promise made on a copy of the record does not count for the original.
    pub fn shared_with(&self, public: &str, namespace: &str, lease: &str) -> Option<PacketKey> {
        let bytes: [u8; 32] = BASE64_STANDARD.decode(public.strip_prefix(PREFIX)?).ok()?.try_into().ok()?;
        let shared = self.secret.diffie_hellman(&bytes.into());
        let derive = || {
            let salt = format!("{PREFIX}{namespace}/{lease}");
            ring::hmac::sign(
                &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, salt.as_bytes()),
                shared.as_bytes(),
            )
        };
        shared.was_contributory().then(|| PacketKey::new(derive().as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::{Moment, Packet, PacketError, PacketKind};

    #[test]
    fn only_the_two_owners_share_a_key() {
        let [holder, operator, other] = [(); 3].map(|()| KeyPair::generate().unwrap());
        let (kind, witness, sent) = (PacketKind::Heartbeat, "uid".into(), Moment::default());
        let beat = Packet { kind, token: 1, holder_run: 7, witness, witness_run: 1, sent, sequence: 1 };
        let sealed = holder.shared_with(operator.public(), "n", "w").unwrap().seal(&beat);
        let open = |pair: &KeyPair| pair.shared_with(holder.public(), "n", "w").unwrap().open(&sealed);
        assert_eq!((open(&operator), open(&other)), (Ok(beat), Err(PacketError::Unauthentic)));
        assert_eq!(Packet::claimed_holder_run(&sealed), Some(7));

        let zero = format!("{PREFIX}{}", BASE64_STANDARD.encode([0; 32]));
        for unusable in ["", "x25519:", "x25519:AAAA", &zero, &operator.public()[PREFIX.len()..]] {
            assert!(holder.shared_with(unusable, "n", "w").is_none(), "{unusable}");
        }
    }
}
