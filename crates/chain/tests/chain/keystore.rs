use std::fs;
use std::os::unix::fs::PermissionsExt;

use sendonce_chain::keystore::{Problem, read, write};
use serde_json::{Value, json};

#[test]
fn a_secret_is_written_privately_once_and_other_software_reads_it() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("wallet.json");
    let secret = b"wpkh(a descriptor, which is longer than a key/0/*)";
    write(&path, secret, None, &"right".into()).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(matches!(write(&path, b"other", None, &"right".into()).unwrap_err().problem, Problem::Exists));
    assert_eq!(*read(&path, &"right".into()).unwrap(), secret);
    assert_eq!(eth_keystore::decrypt_key(&path, "right").unwrap(), secret);
}

/// Computed apart from this crate's libraries.
fn pbkdf2_file() -> Value {
    json!({ "version": 3, "address": "ignored", "Crypto": {
        "cipher": "aes-128-ctr",
        "cipherparams": { "iv": "000102030405060708090a0b0c0d0e0f" },
        "ciphertext": "10c4dedd2039b4d9",
        "kdf": "pbkdf2",
        "kdfparams": { "c": 16, "dklen": 32, "prf": "hmac-sha256", "salt": "73616c74" },
        "mac": "a3c7165de5939a53aab3220052774ecaca47f1086c0f7e0174c3313943dc23f7",
    } })
}

fn read_text(text: &str, password: &str) -> Result<Vec<u8>, Problem> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    read(file.path(), &password.into()).map(|secret| secret.to_vec()).map_err(|error| error.problem)
}

#[test]
fn a_pbkdf2_file_opens_with_its_password_only() {
    let text = pbkdf2_file().to_string();
    assert_eq!(read_text(&text, "right").unwrap(), b"a secret");
    assert!(matches!(read_text(&text, "wrong"), Err(Problem::WrongPassword)));
}

#[test]
fn malformed_files_are_refused_without_being_quoted() {
    let scrypt = |n: u32, r: u32, p: u32| json!({ "dklen": 32, "n": n, "r": r, "p": p, "salt": "00" });
    let edits = [
        ("/version", json!(4)),
        ("/version", json!("topsecret")),
        ("/Crypto/cipher", json!("aes-128-cbc")),
        ("/Crypto/cipherparams/iv", json!("00")),
        ("/Crypto/ciphertext", json!("topsecret")),
        ("/Crypto/kdfparams/dklen", json!(8)),
        ("/Crypto/kdfparams/c", json!(u32::MAX)),
        ("/Crypto/kdfparams", scrypt(0, 8, 1)),
        ("/Crypto/kdfparams", scrypt(1 << 31, 8, 1)),
        ("/Crypto/kdfparams", scrypt(2, 0, 1)),
        ("/Crypto/kdfparams", scrypt(2, u32::MAX, u32::MAX)),
    ];
    let edited = edits.map(|(pointer, value)| {
        let mut file = pbkdf2_file();
        *file.pointer_mut(pointer).unwrap() = value;
        file.to_string()
    });
    for text in edited.iter().map(String::as_str).chain(["", "{}", "\"topsecret\""]) {
        let problem = read_text(text, "right").unwrap_err();
        assert!(matches!(problem, Problem::Malformed(_)) && !problem.to_string().contains("topsecret"), "{text}");
    }
}
