//! Java's own format of key store, as `sun.security.provider.JavaKeyStore` writes it.

use bytes::Buf;
use sha1::{Digest, Sha1};

use super::parsed::Parsed;

pub(super) const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const HASH_BYTES: usize = 20;
/// The format hashes these words between the password and the file.
const SALT: &[u8] = b"Mighty Aphrodite";

#[derive(Default)]
pub(super) struct Store<'a> {
    pub trusted: Vec<&'a [u8]>,
    /// Each protected key, with its chain.
    pub keys: Vec<(&'a [u8], Vec<&'a [u8]>)>,
}

/// As in Java, a store that is read with no password is not checked for damage.
pub(super) fn read<'a>(file: &'a [u8], password: Option<&str>) -> Parsed<Store<'a>> {
    let damaged = "it is a damaged JKS store";
    let (body, seal) = file.split_last_chunk::<HASH_BYTES>().ok_or(damaged)?;
    if password.is_some_and(|password| hash(password, &[SALT, body]) != *seal) {
        return Err("the password is wrong, or the store is damaged".into());
    }
    Ok(entries(body).ok_or(damaged)?)
}

fn entries(mut rest: &[u8]) -> Option<Store<'_>> {
    let rest = &mut rest;
    rest.split_off(..MAGIC.len())?;
    let names_types = rest.try_get_u32().ok()? >= 2;
    let mut store = Store::default();
    for _ in 0..rest.try_get_u32().ok()? {
        let is_key = rest.try_get_u32().ok()? == 1;
        let _alias = field(rest, 2)?;
        let _time = rest.try_get_u64().ok()?;
        if is_key {
            let key = field(rest, 4)?;
            let chain = (0..rest.try_get_u32().ok()?).map(|_| certificate(rest, names_types));
            store.keys.push((key, chain.collect::<Option<_>>()?));
        } else {
            store.trusted.push(certificate(rest, names_types)?);
        }
    }
    Some(store)
}

fn certificate<'a>(rest: &mut &'a [u8], names_type: bool) -> Option<&'a [u8]> {
    if names_type {
        field(rest, 2)?;
    }
    field(rest, 4)
}

/// Bytes after their length, which takes `width` bytes.
fn field<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = rest.try_get_uint(width).ok()?;
    rest.split_off(..usize::try_from(length).ok()?)
}

/// The key as PKCS #8. It is masked by a chain of hashes, between their seed and a hash of itself.
pub(super) fn unprotect(protected: &[u8], password: &str) -> Option<Vec<u8>> {
    let fields = <Vec<der::AnyRef<'_>> as der::Decode>::from_der(protected).ok()?;
    let [_algorithm, data] = fields.as_slice() else { return None };
    let (seed, rest) = data.value().split_first_chunk::<HASH_BYTES>()?;
    let (masked, check) = rest.split_last_chunk::<HASH_BYTES>()?;
    let mask = std::iter::successors(Some(*seed), |last| Some(hash(password, &[last]))).skip(1).flatten();
    let key: Vec<u8> = masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
    (hash(password, &[&key]) == *check).then_some(key)
}

fn hash(password: &str, parts: &[&[u8]]) -> [u8; HASH_BYTES] {
    let password: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    parts.iter().fold(Sha1::new_with_prefix(password), Sha1::chain_update).finalize().into()
}
