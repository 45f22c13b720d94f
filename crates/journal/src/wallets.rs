//! Whose wallet each lane is.
//!
//! Idempotency keys belong to an organisation, so a wallet that changed its organisation could pay all its old work
//! again. A lane therefore admits only the organisation of its first intent. A wallet is moved on purpose, and the
//! keys that were used on it are then bound for its new organisation too.

use std::collections::BTreeSet;

use sendonce_core::{Intent, LaneId, State};

use crate::db::{Connection, FromRow, Row, Rows, schema, values};
use crate::lanes::{self, LANE};
use crate::rows::{self, LaneKey, name_hash};
use crate::{Journal, Result};

const KNOWN_WALLETS: &str = "SELECT id, chain, address, wallet_name, org, replaced, intents FROM lanes ORDER BY id";

/// One wallet on one chain, as an instance's configuration has it.
#[derive(Clone, Debug)]
pub struct ConfiguredWallet {
    pub lane: LaneId,
    pub name: String,
    pub org: String,
    /// The organisation that it may be taken from.
    pub moved_from_org: Option<String>,
}

/// One wallet on one chain, as the journal remembers it.
#[derive(Clone, Debug)]
pub struct KnownWallet {
    pub lane: LaneId,
    pub name: Option<String>,
    /// None until it has accepted work.
    pub org: Option<String>,
    /// Its name has since been given to another address on its chain.
    pub replaced: bool,
    key: LaneKey,
    intents: u64,
}

/// A configured wallet has accepted work for another organisation than the configuration gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OrgConflict {
    pub wallet: String,
    pub remembered_org: String,
}

/// An heir, a lane, and the organisation whose keys on that lane it has inherited.
type Inheritance = (i64, LaneKey, i64);

impl FromRow<'_> for KnownWallet {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            lane: row.read()?,
            name: row.column("wallet_name")?,
            org: row.column("org")?,
            replaced: row.column("replaced")?,
            key: row.column("id")?,
            intents: row.column("intents")?,
        })
    }
}

impl Journal {
    /// A journal of format 1 that is only being read remembers none.
    pub async fn wallets(&self) -> Result<Vec<KnownWallet>> {
        let format: u64 = self.store.read("SELECT format FROM sendonce", &[]).await?.one()?;
        if format < schema::REMEMBERS_WALLETS {
            return Ok(Vec::new());
        }
        self.store.read(KNOWN_WALLETS, &[]).await?.all()
    }

    /// How many of the lane's executions have no outcome.
    pub async fn count_unsettled(&self, lane: &LaneId) -> Result<u64> {
        let states = State::UNSETTLED.map(|state| rows::state_code(state).to_string()).join(", ");
        let sql =
            format!("SELECT count(*) FROM executions WHERE lane = {LANE} AND open = 1 AND state + 0 IN ({states})");
        self.store.read(&sql, &rows::lane_values(lane)).await?.one()
    }

    /// Records an instance's wallets, and makes the moves that they ask for. After a conflict it has recorded none.
    pub async fn register_wallets(&self, configured: &[ConfiguredWallet]) -> Result<Result<(), OrgConflict>> {
        self.learn_from_intents().await?;
        let mut connection = self.store.begin().await?;
        let known: Vec<KnownWallet> = connection.run(&format!("{KNOWN_WALLETS} {{lock}}"), &[]).await?.all()?;
        let inherited = connection.run("SELECT heir, lane, from_org FROM inherited_keys", &[]).await?.all()?;
        let changes = match plan(configured, &known, &inherited.into_iter().collect()) {
            Ok(changes) => changes,
            Err(conflict) => return connection.commit().await.map(|()| Err(conflict)),
        };
        for (heir, from) in changes.inheritances {
            inherit(&mut connection, heir, from).await?;
        }
        for lane in changes.replaced {
            connection.run("UPDATE lanes SET replaced = 1 WHERE id = ?", &values![lane]).await?;
        }
        for ConfiguredWallet { lane, name, org, .. } in changes.to_record {
            let key = lanes::lock(&mut connection, lane).await?;
            let sql =
                "UPDATE lanes SET wallet_name = ?, replaced = 0, org = CASE WHEN intents > 0 THEN ? END WHERE id = ?";
            connection.run(sql, &values![name, org, key]).await?;
        }
        self.store.commit(connection, &[]).await.map(Ok)
    }

    /// In a journal from format 1, only the intents say whose a wallet is. This reads them once, outside the migration
    /// and without a lock: such a lane admits nothing meanwhile.
    async fn learn_from_intents(&self) -> Result<()> {
        let mut unknown = self.wallets().await?;
        unknown.retain(|wallet| wallet.org.is_none() && wallet.intents > 0);
        if unknown.is_empty() {
            return Ok(());
        }
        let mut snapshot = self.store.snapshot().await?;
        snapshot.lift_timeouts().await?;
        let newest_of_each_org = "SELECT i.lane, i.body
            FROM (SELECT max(seq) AS seq FROM intents GROUP BY lane, org) AS n CROSS JOIN intents AS i
            WHERE i.seq = n.seq ORDER BY i.seq";
        let newest: Vec<(LaneKey, Vec<u8>)> = snapshot.run(newest_of_each_org, &[]).await?.all()?;
        snapshot.commit().await?;

        let mut connection = self.store.begin().await?;
        for wallet in unknown {
            let of_lane = newest.iter().filter(|(lane, _)| *lane == wallet.key);
            let intents = of_lane.map(|(_, body)| rows::intent(body)).collect::<Result<Vec<_>>>()?;
            let Some((last, earlier)) = intents.split_last() else { continue };
            let sql = "UPDATE lanes SET org = ?, wallet_name = ? WHERE id = ? AND org IS NULL";
            connection.run(sql, &values![&last.org, &last.wallet, wallet.key]).await?;
            // The wallet was moved when nothing guarded that. Its old keys are at least safe from now on.
            for intent in earlier {
                inherit(&mut connection, &last.org, (wallet.key, &intent.org)).await?;
            }
        }
        self.store.commit(connection, &[]).await
    }

    /// Whether this work came to the organisation with its wallet.
    pub(crate) async fn has_inherited(&self, heir: &str, intent: &Intent) -> Result<bool> {
        let sql = format!("SELECT 1 FROM inherited_keys WHERE heir = ? AND from_org = ? AND lane = {LANE}");
        let sought = values![name_hash(&[heir]), name_hash(&[&intent.org]), &intent.lane.chain, &intent.lane.address];
        Ok(!self.store.read(&sql, &sought).await?.is_empty())
    }
}

/// Gives the heir the keys that an organisation has on a lane: its own, and those that it has inherited itself.
async fn inherit(connection: &mut Connection, heir: &str, (lane, org): (LaneKey, &str)) -> Result<()> {
    let (heir, org) = (name_hash(&[heir]), name_hash(&[org]));
    let earlier = "SELECT from_org FROM inherited_keys WHERE heir = ? AND lane = ?";
    let earlier: Vec<i64> = connection.run(earlier, &values![org, lane]).await?.all()?;
    for from_org in earlier.into_iter().chain([org]).filter(|from_org| *from_org != heir) {
        let sql = "INSERT INTO inherited_keys (heir, lane, from_org) VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
        connection.run(sql, &values![heir, lane, from_org]).await?;
    }
    Ok(())
}

#[derive(Default)]
struct Changes<'a> {
    /// Each is an heir, and the lane and the organisation that it inherits from.
    inheritances: Vec<(&'a str, (LaneKey, &'a str))>,
    replaced: Vec<LaneKey>,
    to_record: Vec<&'a ConfiguredWallet>,
}

/// A wallet's past is the work of its own address, and that of the addresses which had its name before it.
fn plan<'a>(
    configured: &'a [ConfiguredWallet],
    known: &'a [KnownWallet],
    inherited: &BTreeSet<Inheritance>,
) -> Result<Changes<'a>, OrgConflict> {
    let mut changes = Changes::default();
    for wallet in configured {
        let own = known.iter().find(|known| known.lane == wallet.lane);
        let has_inherited = |heir: &str, past: &KnownWallet, org: &str| {
            inherited.contains(&(name_hash(&[heir]), past.key, name_hash(&[org])))
        };
        let mut moves_from = |past: &KnownWallet, org: &str| match wallet.moved_from_org.as_deref() {
            Some(from) if from == org || (past.lane != wallet.lane && has_inherited(from, past, org)) => {
                changes.inheritances.push((&wallet.org, (past.key, from)));
                Ok(())
            }
            _ => Err(OrgConflict { wallet: wallet.name.clone(), remembered_org: org.into() }),
        };
        let other_org =
            |past: &'a KnownWallet| past.org.as_deref().filter(|org| past.intents > 0 && *org != wallet.org);

        let mut is_recorded = own.is_some_and(|own| own.name.as_ref() == Some(&wallet.name) && !own.replaced);
        if let Some(own) = own
            && let Some(org) = other_org(own)
        {
            moves_from(own, org)?;
            is_recorded = false;
        }
        let had_its_name = |past: &&KnownWallet| {
            past.name.as_ref() == Some(&wallet.name)
                && past.lane.chain == wallet.lane.chain
                && configured.iter().all(|wallet| wallet.lane != past.lane)
        };
        for past in known.iter().filter(had_its_name) {
            match other_org(past).filter(|org| !has_inherited(&wallet.org, past, org)) {
                // Instances with different files have been using one name for two wallets.
                Some(_) if own.is_some() && !past.replaced => continue,
                Some(org) => moves_from(past, org)?,
                None => {}
            }
            changes.replaced.extend((!past.replaced).then_some(past.key));
        }
        changes.to_record.extend((!is_recorded).then_some(wallet));
    }
    Ok(changes)
}
