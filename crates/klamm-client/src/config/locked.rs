//! Certificates and keys that take a password: JKS and PKCS #12 stores, and encrypted PEM keys.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, KeySizeUser};
use md5::{Digest, Md5};
use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::jks;
use super::parsed::Parsed;

const WRONG: &str = "the password is wrong, or the key is damaged";

/// The certificates that a store vouches for. As in Java, those of its own keys count too.
pub(super) fn trusted(store: &[u8], password: Option<&str>) -> Parsed<Vec<CertificateDer<'static>>> {
    if store.starts_with(&jks::MAGIC) {
        let jks::Store { trusted, keys } = jks::read(store, password)?;
        let own = keys.iter().filter_map(|(_, chain)| chain.first());
        return Ok(trusted.iter().chain(own).map(|der| der.to_vec().into()).collect());
    }
    let archive = Pkcs12Archive::from_pkcs12(store, password.unwrap_or_default()).map_err(unopened)?;
    Ok(archive.certs.iter().map(|bag| bag.cert.as_der().to_vec().into()).collect())
}

/// A store's first key, with its chain. Only in JKS can the key have a password of its own.
pub(super) fn identity(
    store: &[u8],
    password: Option<&str>,
    key_password: Option<&str>,
) -> Parsed<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let no_key = "it has no private key with a certificate";
    let either = key_password.or(password).unwrap_or_default();
    if store.starts_with(&jks::MAGIC) {
        let (key, chain) = jks::read(store, password)?.keys.into_iter().next().ok_or(no_key)?;
        let key = jks::unprotect(key, either).ok_or("its key has another password; set that in ssl.key.password")?;
        return Ok((chain.iter().map(|der| der.to_vec().into()).collect(), PrivateKeyDer::Pkcs8(key.into())));
    }
    let store =
        KeyStore::from_pkcs12(store, password.unwrap_or(either), Pkcs12ImportPolicy::Strict).map_err(unopened)?;
    let (_, entry) = store.private_key_chain().ok_or(no_key)?;
    let chain = entry.certs().iter().map(|certificate| certificate.as_der().to_vec().into());
    Ok((chain.collect(), PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into())))
}

fn unopened(error: p12_keystore::error::Error) -> String {
    format!("the password is wrong, or it is neither PEM, JKS nor PKCS12 ({error})")
}

/// The first key in `text`, which is encrypted.
pub(super) fn decrypt(text: &str, password: &str) -> Parsed<PrivateKeyDer<'static>> {
    let block = text.split_once("PRIVATE KEY-----").and_then(|(_, rest)| rest.split_once("-----END"));
    let mut words = block.ok_or("the key's block has no end")?.0.split_whitespace();
    let scheme = text.contains("DEK-Info:").then(|| words.by_ref().skip_while(|word| *word != "DEK-Info:").nth(1));
    let der = BASE64_STANDARD.decode(words.collect::<String>()).map_err(|_| "the key is damaged PEM")?;
    let key = match scheme.flatten() {
        Some(scheme) => decrypt_traditional(scheme, der, password)?,
        None => {
            let archive = Pkcs12Archive::from_pkcs12(&as_store(der), password);
            let archive = archive.map_err(|error| format!("{WRONG} ({error})"))?;
            archive.keys.first().ok_or(WRONG)?.key.as_der().to_vec()
        }
    };
    Ok(PrivateKeyDer::try_from(key).map_err(|_| WRONG)?)
}

/// A PKCS #12 store around one encrypted PKCS #8 key. That reader knows the scheme which Kafka's manual has Java's users
/// choose, PBE-SHA1-3DES, as well as OpenSSL's PBES2, and limits the work that a file may ask for.
fn as_store(key: Vec<u8>) -> Vec<u8> {
    const SEQUENCE: u8 = 0x30;
    const EXPLICIT: u8 = 0xa0;
    const OCTETS: u8 = 0x04;
    const VERSION_3: &[u8] = b"\x02\x01\x03";
    const DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
    const SHROUDED_KEY: &[u8] = b"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";
    let tagged = |tag: u8, content: &[u8]| {
        let length = der::Length::try_from(content.len()).and_then(|length| der::Encode::to_der(&length));
        [&[tag], &*length.unwrap_or_default(), content].concat()
    };
    let typed = |kind: &[u8], content: &[u8]| tagged(SEQUENCE, &[kind, &tagged(EXPLICIT, content)].concat());
    let data = |item: &[u8]| typed(DATA, &tagged(OCTETS, &tagged(SEQUENCE, item)));
    tagged(SEQUENCE, &[VERSION_3, &data(&data(&typed(SHROUDED_KEY, &key)))].concat())
}

/// OpenSSL's own form, whose header is such as `AES-256-CBC,` and the IV in hex.
fn decrypt_traditional(scheme: &str, data: Vec<u8>, password: &str) -> Parsed<Vec<u8>> {
    let (cipher, iv) = scheme.split_once(',').unwrap_or_default();
    let iv = hex::decode(iv).unwrap_or_default();
    let decrypt = match cipher {
        "AES-128-CBC" => decrypt_cbc::<aes::Aes128>,
        "AES-192-CBC" => decrypt_cbc::<aes::Aes192>,
        "AES-256-CBC" => decrypt_cbc::<aes::Aes256>,
        "DES-EDE3-CBC" => decrypt_cbc::<des::TdesEde3>,
        _ => return Err("its cipher is neither AES nor triple DES in CBC mode".into()),
    };
    Ok(decrypt(&iv, data, password).ok_or(WRONG)?)
}

fn decrypt_cbc<C: BlockCipherDecrypt + KeyInit>(iv: &[u8], mut data: Vec<u8>, password: &str) -> Option<Vec<u8>> {
    let salt = iv.get(..8)?;
    let hash = |last: &[u8]| Md5::new_with_prefix(last).chain_update(password).chain_update(salt).finalize();
    let hashes = std::iter::successors(Some(hash(&[])), |last| Some(hash(last)));
    let key: Vec<u8> = hashes.flatten().take(<C as KeySizeUser>::key_size()).collect();
    let plain = cbc::Decryptor::<C>::new_from_slices(&key, iv).ok()?.decrypt_padded::<Pkcs7>(&mut data).ok()?;
    Some(plain.to_vec())
}
