//! Certificates and keys, from a file or from a property's own text.

use std::path::PathBuf;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::file::read_bytes;
#[cfg(feature = "keystores")]
use super::locked;
use super::parsed::Parsed;
use super::secret::Secret;
#[cfg(not(feature = "keystores"))]
use super::unlocked as locked;

/// Where they are.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Material {
    File(PathBuf),
    Text(Secret),
}

/// What is there. The content decides, as it does in Java, whose type `JKS` opens PKCS #12 too.
#[derive(PartialEq)]
pub(super) enum Content {
    Pem(String),
    Store(Vec<u8>),
}

impl Material {
    pub(super) fn file(path: &str) -> Parsed<Option<Self>> {
        if path.contains("-----BEGIN") {
            return Err("this names a file; PEM text goes in ssl.ca.pem, ssl.certificate.pem or ssl.key.pem".into());
        }
        // With "probe", librdkafka looks for the system's roots.
        Ok((!matches!(path, "" | "probe")).then(|| Self::File(path.into())))
    }

    pub(super) fn text(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self::Text(text.into()))
    }

    /// The certificates of CAs.
    pub(super) fn trusted(&self, password: Option<&Secret>) -> Parsed<Vec<CertificateDer<'static>>> {
        let found = match self {
            Self::File(path) if path.is_dir() => Ok(rustls_native_certs::load_certs_from_paths(None, Some(path)).certs),
            _ => match self.read()? {
                Content::Pem(text) => certificates(&text),
                Content::Store(store) => locked::trusted(&store, password.map(Secret::expose))
                    .map_err(|why| format!("{why}; check ssl.truststore.password")),
            },
        };
        found
            .and_then(|found| if found.is_empty() { Err("it has no certificate".into()) } else { Ok(found) })
            .map_err(|why| self.about(&why))
    }

    pub(super) fn about(&self, why: &str) -> String {
        match self {
            Self::File(path) => format!("{}: {why}", path.display()),
            Self::Text(_) => format!("the text: {why}"),
        }
    }

    pub(super) fn read(&self) -> Parsed<Content> {
        let text = match self {
            Self::File(path) => {
                let bytes = read_bytes(path)?;
                let text = encoding_rs::UTF_8.decode(&bytes).0;
                if !text.contains("-----BEGIN") && text.contains(['\u{fffd}', '\0']) {
                    return Ok(Content::Store(bytes));
                }
                text.into_owned()
            }
            Self::Text(text) => text.expose().replace("\\n", "\n"),
        };
        // Line continuations in a properties file put a whole block on one line.
        let text = text.replace("-----BEGIN", "\n-----BEGIN").replace("-----END", "\n-----END");
        Ok(Content::Pem(text.replace("CERTIFICATE-----", "CERTIFICATE-----\n").replace("KEY-----", "KEY-----\n")))
    }
}

/// `ssl.keystore.password` and `ssl.key.password`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Passwords {
    pub(super) store: Option<Secret>,
    pub(super) key: Option<Secret>,
}

impl Content {
    /// Our own certificate, and then any intermediates.
    pub(super) fn chain(&self, passwords: &Passwords) -> Parsed<Vec<CertificateDer<'static>>> {
        match self {
            Self::Pem(text) => certificates(text),
            Self::Store(store) => identity(store, passwords).map(|(chain, _)| chain),
        }
    }

    pub(super) fn key(&self, passwords: &Passwords) -> Parsed<PrivateKeyDer<'static>> {
        match self {
            Self::Store(store) => identity(store, passwords).map(|(_, key)| key),
            Self::Pem(text)
                if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") =>
            {
                let password = passwords.key.as_ref().or(passwords.store.as_ref());
                let password = password.ok_or("the key is encrypted; set ssl.key.password")?;
                locked::decrypt(text, password.expose()).map_err(|why| format!("{why}; check ssl.key.password"))
            }
            Self::Pem(text) => PrivateKeyDer::from_pem_slice(text.as_bytes())
                .map_err(|_| "it has no intact \"BEGIN PRIVATE KEY\" block".into()),
        }
    }
}

fn identity(store: &[u8], passwords: &Passwords) -> Parsed<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let [password, key_password] = [&passwords.store, &passwords.key].map(|it| it.as_ref().map(Secret::expose));
    locked::identity(store, password, key_password).map_err(|why| format!("{why}; check ssl.keystore.password"))
}

fn certificates(text: &str) -> Parsed<Vec<CertificateDer<'static>>> {
    // The parser's own message may quote the text, which may hold a key.
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Err(_) => Err("it is damaged PEM".into()),
        Ok(found) if found.is_empty() => Err("it has no \"BEGIN CERTIFICATE\" block".into()),
        Ok(found) => Ok(found),
    }
}

/// `ssl.truststore.type` and `ssl.keystore.type`.
pub(super) fn store_type(text: &str) -> Parsed<()> {
    match ["", "PEM", "JKS", "PKCS12"].iter().any(|known| known.eq_ignore_ascii_case(text)) {
        true => Ok(()),
        false => Err(
            "klamm reads PEM, JKS and PKCS12; convert the store with `keytool -importkeystore -deststoretype PKCS12`"
                .into(),
        ),
    }
}
