//! A descriptor's keys, and the scripts that they stand for.

use std::collections::HashMap;

use bdk_wallet::bitcoin::bip32::{ChildNumber, Xpriv};
use bdk_wallet::bitcoin::secp256k1::rand::random;
use bdk_wallet::bitcoin::secp256k1::{All, Secp256k1};
use bdk_wallet::bitcoin::{Address, Network, NetworkKind, PrivateKey, Script, ScriptBuf};
use bdk_wallet::miniscript::descriptor::{DescriptorSecretKey, Wildcard};
use bdk_wallet::miniscript::{DefiniteDescriptorKey, Descriptor, DescriptorPublicKey};
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use sendonce_chain::SettingsError;
use sendonce_core::intent::{Digest, digest};

use crate::settings;

/// At least this many addresses past the highest that was ever paid are watched.
pub const GAP_LIMIT: u32 = 500;
/// Addresses are added this many at a time, since each addition costs a first run another scan.
const PAGE: u32 = 2 * GAP_LIMIT;

/// Why a descriptor cannot be used. The text never repeats any of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DescriptorError {
    #[error("the descriptor cannot be read, or its checksum is wrong: it must look like wpkh(KEY) or tr(KEY)")]
    Unreadable,
    #[error("the descriptor must be wpkh(KEY), or tr(KEY) with no script tree")]
    Unsupported,
    #[error("the descriptor needs a private key to sign with: a compressed WIF key, or an xprv or tprv with its path")]
    NoPrivateKey,
    #[error("the descriptor's key is for another network: mainnet takes xprv keys, and the others tprv")]
    WrongNetwork,
    #[error("the descriptor's range must end in /* and not be hardened, with at most two branches as in /<0;1>/*")]
    UnsupportedRange,
}

/// Where a script comes from.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub branch: usize,
    pub index: u32,
}

struct Branch {
    secret: DescriptorSecretKey,
    public: Descriptor<DescriptorPublicKey>,
}

#[derive(Default)]
struct Scripts {
    places: HashMap<ScriptBuf, Place>,
    /// How many indices of each branch are in `places`.
    derived: u32,
}

pub struct Keys {
    pub secp: Secp256k1<All>,
    pub network: Network,
    pub is_taproot: bool,
    is_range: bool,
    /// Change goes to the last.
    branches: Vec<Branch>,
    scripts: RwLock<Scripts>,
}

/// A new `wpkh` wallet on the BIP 84 path, with one branch for deposits and one for change.
pub fn generate_descriptor(network: &str) -> Result<SecretString, SettingsError> {
    let network = settings::network(network)?;
    let master =
        Xpriv::new_master(network, &random::<[u8; 32]>()).map_err(|error| SettingsError::new("bitcoin", error))?;
    let coin_type = u8::from(network != Network::Bitcoin);
    Ok(format!("wpkh({master}/84h/{coin_type}h/0h/<0;1>/*)").into())
}

impl Keys {
    pub fn parse(descriptor: &SecretString, network: Network) -> Result<Self, DescriptorError> {
        // The library's errors quote their input, so none is passed on.
        let outline = descriptor.expose_secret().trim().parse().map_err(|_| DescriptorError::Unreadable)?;
        let (key, is_taproot): (&String, _) = match &outline {
            Descriptor::Wpkh(wpkh) => (wpkh.as_inner(), false),
            Descriptor::Tr(tr) if tr.tap_tree().is_none() => (tr.internal_key(), true),
            _ => return Err(DescriptorError::Unsupported),
        };
        let secrets = key.parse::<DescriptorSecretKey>().map_err(|_| DescriptorError::NoPrivateKey)?.into_single_keys();
        let secp = Secp256k1::new();
        let branch = |secret| Branch::new(secret, is_taproot, network.into(), &secp);
        let branches: Vec<_> = secrets.into_iter().map(branch).collect::<Result<_, _>>()?;
        if branches.len() > 2 {
            return Err(DescriptorError::UnsupportedRange);
        }
        let is_range = branches.iter().any(|branch| branch.public.has_wildcard());
        let keys = Self { secp, network, is_taproot, is_range, branches, scripts: RwLock::default() };
        keys.watch_past(0);
        Ok(keys)
    }

    pub fn first_address(&self) -> Option<Address> {
        self.descriptor(Place { branch: 0, index: 0 })?.address(self.network).ok()
    }

    /// Tells apart two descriptors that share a first address.
    pub fn fingerprint(&self) -> Digest {
        let second = |branch| self.script(Place { branch, index: 1 });
        let scripts: Vec<_> = (0..self.branches.len()).filter_map(second).collect();
        digest(&scripts.iter().map(|script| script.as_bytes()).collect::<Vec<_>>())
    }

    pub fn change_branch(&self) -> usize {
        self.branches.len() - 1
    }

    pub fn descriptor(&self, place: Place) -> Option<Descriptor<DefiniteDescriptorKey>> {
        self.branches.get(place.branch)?.public.at_derivation_index(place.index).ok()
    }

    pub fn script(&self, place: Place) -> Option<ScriptBuf> {
        Some(self.descriptor(place)?.script_pubkey())
    }

    pub fn private_key(&self, place: Place) -> Option<PrivateKey> {
        match &self.branches.get(place.branch)?.secret {
            DescriptorSecretKey::Single(single) => Some(single.key),
            DescriptorSecretKey::XPrv(key) => {
                let last = self.is_range.then_some(ChildNumber::from_normal_idx(place.index).ok()?);
                let path = key.derivation_path.extend(last.as_slice());
                Some(key.xkey.derive_priv(&self.secp, &path).ok()?.to_priv())
            }
            DescriptorSecretKey::MultiXPrv(_) => None,
        }
    }

    pub fn place(&self, script: &Script) -> Option<Place> {
        self.scripts.read().places.get(script).copied()
    }

    pub fn owns(&self, script: &Script) -> bool {
        self.place(script).is_some()
    }

    pub fn watched_scripts(&self) -> Vec<ScriptBuf> {
        self.scripts.read().places.keys().cloned().collect()
    }

    /// Keeps the gap limit's worth of addresses watched beyond one that was paid.
    pub fn watch_past(&self, index: u32) {
        let wanted = if self.is_range { (index.saturating_add(GAP_LIMIT) / PAGE + 1).saturating_mul(PAGE) } else { 1 };
        let mut scripts = self.scripts.write();
        for index in scripts.derived..wanted {
            let places = (0..self.branches.len()).map(|branch| Place { branch, index });
            scripts.places.extend(places.filter_map(|place| Some((self.script(place)?, place))));
            scripts.derived = index + 1;
        }
    }
}

impl Branch {
    fn new(
        secret: DescriptorSecretKey,
        is_taproot: bool,
        network: NetworkKind,
        secp: &Secp256k1<All>,
    ) -> Result<Self, DescriptorError> {
        let made_for = match &secret {
            DescriptorSecretKey::Single(single) if single.key.compressed => single.key.network,
            DescriptorSecretKey::Single(_) => return Err(DescriptorError::NoPrivateKey),
            DescriptorSecretKey::XPrv(key) if key.wildcard != Wildcard::Hardened => key.xkey.network,
            _ => return Err(DescriptorError::UnsupportedRange),
        };
        if made_for != network {
            return Err(DescriptorError::WrongNetwork);
        }
        let key = secret.to_public(secp).map_err(|_| DescriptorError::Unreadable)?;
        let public = if is_taproot { Descriptor::new_tr(key, None) } else { Descriptor::new_wpkh(key) };
        Ok(Self { secret, public: public.map_err(|_| DescriptorError::Unreadable)? })
    }
}
