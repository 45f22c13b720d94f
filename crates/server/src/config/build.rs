//! Turns the configuration's tables into chains and lanes. Nothing here touches the network.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use sendonce_bitcoin::{BitcoinChain, BitcoinSettings, BitcoinWallet};
use sendonce_chain::{Chain, NamedToken, Wallet, keystore};
use sendonce_client::Client;
use sendonce_core::rules::SlotKind;
use sendonce_core::tags::Tagging;
use sendonce_core::{LaneId, Rules};
use sendonce_evm::signer::{AwsCredentials, KmsKey, LocalKey, Signer};
use sendonce_evm::{EvmChain, EvmSettings, EvmWallet, Network, Relay};

use super::file::{ChainTable, Number, TextDuration, WalletTable};
use super::{Config, ConfigError, PASSWORD_VARIABLE};
use crate::catalog::{Catalog, DEFAULT_ORG, LaneSetup};

const DEFAULT_MAX_IN_FLIGHT: usize = 10_000;
const DEFAULT_MAX_QUEUED: u64 = 100_000;
const MIN_TAG_SECRET_BYTES: usize = 24;

enum ChainKind {
    Evm(Arc<Network>),
    Bitcoin(Arc<BitcoinChain>),
}

struct BuiltChain<'a> {
    name: &'a str,
    table: &'a ChainTable,
    kind: ChainKind,
    chain: Arc<dyn Chain>,
}

/// What a wallet signs with, read once however many chains it serves.
enum Secret {
    Signer(Signer),
    Relay(Client),
    Descriptor(SecretString),
}

impl Config {
    /// With `signers` false no secret is read, and no lane is made.
    pub(crate) fn catalog(&self, signers: bool) -> Result<Catalog, ConfigError> {
        let chains = self.chains()?;
        let mut lanes: Vec<LaneSetup> = Vec::new();
        for (name, table) in self.file.wallets.iter().filter(|_| signers) {
            for lane in self.lanes(name, table, &chains)? {
                if let Some(twin) = lanes.iter().find(|other| other.id == lane.id) {
                    return Err(
                        self.error(&["wallets", name], format!("has the same address as {} on one chain", twin.wallet))
                    );
                }
                let is_rival = |other: &&LaneSetup| other.is_default && other.is_beside(&lane);
                if let Some(rival) = lanes.iter().find(is_rival).filter(|_| lane.is_default) {
                    let message = format!("{} is the default on {} already", rival.wallet, rival.chain_name());
                    return Err(self.error(&["wallets", name, "default"], message));
                }
                lanes.push(lane);
            }
        }
        Ok(Catalog::new(chains.into_iter().map(|built| built.chain).collect(), lanes))
    }

    /// Each wallet's lanes, by its name. A wallet whose secret cannot be read here has None.
    pub(crate) fn readable_lanes(&self) -> Result<BTreeMap<&str, Option<Vec<LaneId>>>, ConfigError> {
        let chains = self.chains()?;
        let mut wallets = BTreeMap::new();
        for (name, table) in &self.file.wallets {
            let lanes = self.lanes(name, table, &chains).ok();
            wallets.insert(name.as_str(), lanes.map(|lanes| lanes.into_iter().map(|lane| lane.id).collect()));
        }
        Ok(wallets)
    }

    fn chains(&self) -> Result<Vec<BuiltChain<'_>>, ConfigError> {
        let mut chains: Vec<BuiltChain> = Vec::new();
        for (name, table) in &self.file.chains {
            let built = self.chain(name, table)?;
            if let Some(twin) = chains.iter().find(|other| other.chain.info().identity == built.chain.info().identity) {
                return Err(self.error(
                    &["chains", name],
                    format!("is the same chain as {}; list all its providers there", twin.name),
                ));
            }
            chains.push(built);
        }
        Ok(chains)
    }

    fn urls(&self, keys: &[&str], written: &[SecretString]) -> Result<Vec<SecretString>, ConfigError> {
        written.iter().map(|url| self.url(keys, url)).collect()
    }

    fn chain<'a>(&self, name: &'a str, table: &'a ChainTable) -> Result<BuiltChain<'a>, ConfigError> {
        let at = |key: &str, message: &dyn std::fmt::Display| self.error(&["chains", name, key], message);
        let misplaced = |keys: &[(&str, bool)], kind: &str| match keys.iter().find(|(_, given)| *given) {
            Some((key, _)) => Err(at(key, &format!("is only for {kind} chains"))),
            None => Ok(()),
        };
        let rpc = self.urls(&["chains", name, "rpc"], &table.rpc)?;
        if table.max_calls_per_second == Some(0) {
            return Err(at("max_calls_per_second", &"must be at least 1; leave it out to have the limit learnt"));
        }
        let decimal = |number: &Option<Number>| number.clone().map(|number| number.0);
        let (kind, chain): (ChainKind, Arc<dyn Chain>) = match (table.chain_id, &table.bitcoin) {
            (Some(chain_id), None) => {
                misplaced(&table.bitcoin_keys(), "Bitcoin")?;
                let abis = table.abis.iter().flatten().map(|(address, path)| {
                    let text = std::fs::read_to_string(self.folder().join(path));
                    Ok((address.clone(), text.map_err(|error| self.error(&["chains", name, "abis", address], error))?))
                });
                let tokens = table.tokens.iter().flatten().map(|(name, token)| NamedToken {
                    name: name.clone(),
                    address: token.address.clone(),
                    low_balance: decimal(&token.low_balance),
                    batch: token.batch,
                });
                let settings = EvmSettings {
                    tokens: tokens.collect(),
                    name: name.into(),
                    chain_id,
                    rpc,
                    max_calls_per_second: table.max_calls_per_second,
                    confirmations: table.confirmations,
                    finality_depth: table.finality_depth,
                    min_finality_depth: table.min_finality_depth,
                    max_fee_gwei: decimal(&table.max_fee_gwei),
                    min_tip_gwei: decimal(&table.min_tip_gwei),
                    legacy_fees: table.legacy_fees,
                    max_gas: table.max_gas,
                    l1_fee: table.l1_fee,
                    explorer_url: table.explorer_url.clone(),
                    symbol: table.symbol.clone(),
                    abis: abis.collect::<Result<_, ConfigError>>()?,
                };
                let network = Network::with_transport(settings, self.transport.clone())
                    .map_err(|error| at(error.key, &error.message))?;
                let chain = EvmChain::new(network.clone()).map_err(|error| at(error.key, &error.message))?;
                (ChainKind::Evm(network), chain)
            }
            (None, Some(network)) => {
                misplaced(&table.evm_keys(), "EVM")?;
                let settings = BitcoinSettings {
                    name: name.into(),
                    network: network.clone(),
                    rpc,
                    max_calls_per_second: table.max_calls_per_second,
                    cookie_file: table.cookie_file.as_ref().map(|path| self.folder().join(path)),
                    confirmations: table.confirmations,
                    finality_depth: table.finality_depth,
                    max_fee_sat_vb: decimal(&table.max_fee_sat_vb),
                    min_fee_sat_vb: decimal(&table.min_fee_sat_vb),
                    confirmation_target: table.confirmation_target,
                    explorer_url: table.explorer_url.clone(),
                };
                let chain = BitcoinChain::new(settings).map_err(|error| at(error.key, &error.message))?;
                (ChainKind::Bitcoin(chain.clone()), chain)
            }
            _ => {
                return Err(
                    self.error(&["chains", name], "needs either chain_id (an EVM chain) or bitcoin, and not both")
                );
            }
        };
        Ok(BuiltChain { name, table, kind, chain })
    }

    fn lanes(&self, name: &str, table: &WalletTable, chains: &[BuiltChain]) -> Result<Vec<LaneSetup>, ConfigError> {
        let at = |key: &str, message: &dyn std::fmt::Display| self.error(&["wallets", name, key], message);
        let (key, secret) = self.secret(name, table)?;
        let is_bitcoin = key.starts_with("descriptor");
        let fits = |built: &&BuiltChain| matches!(built.kind, ChainKind::Bitcoin(_)) == is_bitcoin;
        let named = |key: &str, wanted: &str| {
            let found = chains.iter().filter(fits).find(|built| built.name == wanted);
            found.ok_or_else(|| at(key, &format!("no chain of this wallet's kind is named {wanted}")))
        };
        table.private_rpc.keys().try_for_each(|chain| named("private_rpc", chain).map(drop))?;
        let served: Vec<&BuiltChain> = match &table.chains {
            Some(names) => names.iter().map(|chain| named("chains", chain)).collect::<Result<_, _>>()?,
            None => chains.iter().filter(fits).collect(),
        };
        if served.is_empty() {
            return Err(self.error(&["wallets", name], "serves no chain; add one of its kind under [chains]"));
        }
        let lane = |built: &BuiltChain| {
            let private = table.private_rpc.get(built.name).map_or(&[][..], Vec::as_slice);
            let private = self.urls(&["wallets", name, "private_rpc"], private)?;
            if !private.is_empty() && (is_bitcoin || table.relay.is_some()) {
                return Err(at("private_rpc", &"is only for EVM wallets that sign for themselves"));
            }
            let signer = secret
                .as_ref()
                .map(|secret| wallet(secret, table, built, private))
                .transpose()
                .map_err(|error| at(key, &error))?;
            let stated = table.address.as_ref().map(|text| {
                built.chain.canonical_address(text).ok_or_else(|| at("address", &"is not an address of this chain"))
            });
            let address = match (signer.as_ref().map(|signer| signer.address()), stated.transpose()?) {
                (Some(own), Some(stated)) if own != stated => {
                    return Err(at("address", &format!("differs from the key's, {own}")));
                }
                (own, stated) => own.or(stated).unwrap_or_default(),
            };
            let slots = match (&signer, &built.kind) {
                (Some(signer), _) => signer.slot_kind(),
                (None, ChainKind::Evm(_)) => SlotKind::Sequence,
                (None, ChainKind::Bitcoin(_)) => SlotKind::Coins(BitcoinWallet::LARGEST_SIZES),
            };
            let info = built.chain.info();
            let low_balance = table.low_balance.as_ref().map(|mark| mark.0.to_units(info.decimals)).transpose();
            let rules = Rules {
                slots,
                confirmations: info.confirmations,
                fee_cap: info.fee_cap,
                max_in_flight: built.table.max_in_flight.map_or(DEFAULT_MAX_IN_FLIGHT, usize::from),
                unsent_lifetime: built.table.unsent_lifetime.map_or(info.unsent_lifetime, TextDuration::millis),
                batch_interval: built.table.batch_interval.map_or(0, TextDuration::millis),
                block_time: info.block_time,
                overdue_after: built.table.overdue_after.map(TextDuration::millis),
                evidence_deadline: built.table.evidence_deadline.map(TextDuration::millis),
                low_balance: low_balance.map_err(|error| at("low_balance", &error))?,
                tagging: self.tagging(name, table, secret.as_ref(), built)?,
                pause_on_outside_transaction: table.pause_on_outside_transaction,
                notation: info.notation(),
                token_batches: if table.relay.is_none() { info.token_batches.clone() } else { Default::default() },
            };
            Ok(LaneSetup {
                id: LaneId { chain: info.identity.clone(), address },
                wallet: name.into(),
                org: table.org.as_deref().unwrap_or(DEFAULT_ORG).into(),
                is_default: table.default,
                chain: built.chain.clone(),
                signer,
                rules,
                max_queued: built.table.max_queued.map_or(DEFAULT_MAX_QUEUED, u64::from),
                bells: Default::default(),
                mirror: Default::default(),
                had_read_all_at: Default::default(),
                holdings: Default::default(),
            })
        };
        served.into_iter().map(lane).collect()
    }

    fn tagging(
        &self,
        name: &str,
        table: &WalletTable,
        secret: Option<&Secret>,
        built: &BuiltChain,
    ) -> Result<Option<Tagging>, ConfigError> {
        let keys = ["wallets", name, "tag_secret_env"];
        let max_gas = match &built.kind {
            ChainKind::Evm(network) if table.relay.is_none() => network.max_gas,
            _ if table.tag_secret_env.is_none() => return Ok(None),
            _ => return Err(self.error(&keys, "is only for EVM wallets that sign for themselves")),
        };
        match (&table.tag_secret_env, secret) {
            (Some(variable), None) if self.variable(variable).is_none() => Ok(None),
            (Some(variable), _) => {
                let secret = self.required_variable(&keys, variable)?;
                let secret = secret.expose_secret().trim();
                if secret.len() < MIN_TAG_SECRET_BYTES {
                    let message = format!(
                        "{variable} needs {MIN_TAG_SECRET_BYTES} characters or more, as from `openssl rand -hex 32`"
                    );
                    return Err(self.error(&keys, message));
                }
                Ok(Some(Tagging::new(secret.as_bytes(), max_gas)))
            }
            (None, Some(Secret::Signer(signer))) => {
                Ok(signer.tag_secret().map(|secret| Tagging::new(&*secret, max_gas)))
            }
            (None, _) => Ok(None),
        }
    }

    /// The key that says how the wallet signs, and its secret. That is None only on an instance that shares its
    /// database, knows the wallet's address and has not been given the secret.
    fn secret(&self, name: &str, table: &WalletTable) -> Result<(&'static str, Option<Secret>), ConfigError> {
        let mut given = table.signer_keys().into_iter().filter(|(_, given)| *given).map(|(key, _)| key);
        let (Some(key), None) = (given.next(), given.next()) else {
            let choices = table.signer_keys().map(|(key, _)| key).join(", ");
            return Err(self.error(&["wallets", name], format!("needs exactly one of {choices}")));
        };
        let keys = ["wallets", name, key];
        let fail = |error: &dyn std::fmt::Display| self.error(&keys, error);
        let variable = table.private_key_env.as_ref().or(table.descriptor_env.as_ref());
        let file = table.keystore.as_ref().or(table.descriptor_keystore.as_ref()).map(|path| self.folder().join(path));
        let absent = variable.is_some_and(|name| self.variable(name).is_none())
            || file.as_ref().is_some_and(|path| !path.exists());
        if absent && table.address.is_some() && !self.database()?.expose_secret().starts_with("sqlite:") {
            return Ok((key, None));
        }
        let read_file = |path: &Path| keystore::read(path, &self.password(name, table)?).map_err(|error| fail(&error));
        let secret = match (variable, &file, table) {
            (Some(variable), _, WalletTable { descriptor_env: Some(_), .. }) => {
                Secret::Descriptor(self.required_variable(&keys, variable)?)
            }
            (Some(variable), ..) => {
                let key = LocalKey::from_hex(self.required_variable(&keys, variable)?.expose_secret());
                Secret::Signer(Signer::local(key.map_err(|error| fail(&error))?))
            }
            (_, Some(path), WalletTable { descriptor_keystore: Some(_), .. }) => Secret::Descriptor(
                std::str::from_utf8(&read_file(path)?).map_err(|_| fail(&"holds no descriptor"))?.into(),
            ),
            (_, Some(path), _) => Secret::Signer(Signer::local(
                LocalKey::from_keystore(path, &self.password(name, table)?).map_err(|error| fail(&error))?,
            )),
            (.., WalletTable { aws_kms: Some(kms), .. }) => {
                let key = KmsKey {
                    key_id: kms.key_id.clone(),
                    region: kms.region.clone(),
                    address: kms.address,
                    endpoint: kms.endpoint.clone(),
                };
                Secret::Signer(Signer::aws_kms(key, AwsCredentials::standard_chain()).map_err(|error| fail(&error))?)
            }
            (.., WalletTable { web3signer: Some(remote), .. }) => Secret::Signer(
                Signer::web3signer(self.url(&keys, &remote.url)?.expose_secret(), remote.address)
                    .map_err(|error| fail(&error))?,
            ),
            (.., WalletTable { relay, .. }) => {
                let relay = relay.as_ref().ok_or_else(|| fail(&"is missing"))?;
                let url = self.url(&keys, &relay.url)?;
                let api_key = self.required_variable(&keys, &relay.api_key_env)?;
                Secret::Relay(
                    Client::new(url.expose_secret(), api_key.expose_secret())
                        .map_err(|_| fail(&"has a url or an API key that cannot be used"))?,
                )
            }
        };
        Ok((key, Some(secret)))
    }

    fn password(&self, name: &str, table: &WalletTable) -> Result<SecretString, ConfigError> {
        match (&table.password_file, &table.password_env) {
            (Some(path), None) => match std::fs::read_to_string(self.folder().join(path)).map(SecretString::from) {
                Ok(text) => Ok(text.expose_secret().trim_end_matches(['\r', '\n']).into()),
                Err(error) => Err(self.error(&["wallets", name, "password_file"], error)),
            },
            (None, Some(variable)) => self.required_variable(&["wallets", name, "password_env"], variable),
            (None, None) => self.variable(PASSWORD_VARIABLE).ok_or_else(|| {
                self.error(
                    &["wallets", name],
                    format!("needs its keystore's password in {PASSWORD_VARIABLE}, or a password_file"),
                )
            }),
            _ => Err(self.error(&["wallets", name, "password_file"], "cannot be used together with password_env")),
        }
    }
}

fn wallet(
    secret: &Secret,
    table: &WalletTable,
    built: &BuiltChain,
    private: Vec<SecretString>,
) -> Result<Arc<dyn Wallet>, String> {
    Ok(match (secret, &built.kind, &table.relay) {
        (Secret::Signer(signer), ChainKind::Evm(network), _) => {
            Arc::new(EvmWallet::new(network.clone(), signer.clone(), private).map_err(|error| error.to_string())?)
        }
        (Secret::Relay(client), ChainKind::Evm(network), Some(relay)) => {
            let key_window = relay.key_window.map_or(0, TextDuration::millis);
            let name = relay.network.clone();
            let through = Relay { client: client.clone(), key_window, network: name };
            Arc::new(EvmWallet::relayed(network.clone(), relay.address, through))
        }
        (Secret::Descriptor(descriptor), ChainKind::Bitcoin(chain), _) => {
            Arc::new(BitcoinWallet::new(chain.clone(), descriptor.clone()).map_err(|error| error.to_string())?)
        }
        _ => return Err(format!("cannot sign for {}", built.name)),
    })
}

impl ChainTable {
    fn evm_keys(&self) -> [(&'static str, bool); 9] {
        [
            ("min_finality_depth", self.min_finality_depth.is_some()),
            ("max_fee_gwei", self.max_fee_gwei.is_some()),
            ("min_tip_gwei", self.min_tip_gwei.is_some()),
            ("legacy_fees", self.legacy_fees.is_some()),
            ("max_gas", self.max_gas.is_some()),
            ("l1_fee", self.l1_fee.is_some()),
            ("symbol", self.symbol.is_some()),
            ("abis", self.abis.is_some()),
            ("tokens", self.tokens.is_some()),
        ]
    }

    fn bitcoin_keys(&self) -> [(&'static str, bool); 5] {
        [
            ("cookie_file", self.cookie_file.is_some()),
            ("max_fee_sat_vb", self.max_fee_sat_vb.is_some()),
            ("min_fee_sat_vb", self.min_fee_sat_vb.is_some()),
            ("confirmation_target", self.confirmation_target.is_some()),
            ("batch_interval", self.batch_interval.is_some()),
        ]
    }
}

impl WalletTable {
    fn signer_keys(&self) -> [(&'static str, bool); 7] {
        [
            ("private_key_env", self.private_key_env.is_some()),
            ("keystore", self.keystore.is_some()),
            ("aws_kms", self.aws_kms.is_some()),
            ("web3signer", self.web3signer.is_some()),
            ("relay", self.relay.is_some()),
            ("descriptor_env", self.descriptor_env.is_some()),
            ("descriptor_keystore", self.descriptor_keystore.is_some()),
        ]
    }
}
