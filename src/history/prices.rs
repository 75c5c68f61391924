//! The prices that a question uses. Requests are stored, and priced only when asked.

use std::collections::BTreeMap;

use sqlx::Row;

use super::{Query, store::Session};
use crate::model::{Diagnostic, prices::Prices};

const MAX_POOLS: usize = 10_000;

#[derive(Default)]
pub(super) struct PriceList {
    pub installation: Prices,
    /// The installation's, with each pool's own in their place.
    pub pools: BTreeMap<String, Prices>,
}

impl PriceList {
    pub fn is_empty(&self) -> bool {
        self.installation.is_empty() && self.pools.is_empty()
    }

    pub fn of(&self, pool: Option<&str>) -> &Prices {
        pool.and_then(|pool| self.pools.get(pool)).unwrap_or(&self.installation)
    }
}

impl Session {
    pub async fn write_prices(&mut self, pool: &str, prices: &Prices) -> Result<(), Diagnostic> {
        let sql = match prices.is_empty() {
            true => self.sql("DELETE FROM startline_prices WHERE pool = ").bind(pool.to_owned()),
            false => (self.sql("INSERT INTO startline_prices (pool, prices) VALUES (").bind(pool.to_owned()))
                .push(", ")
                .bind(prices.0.to_string())
                .push(") ON CONFLICT (pool) DO UPDATE SET prices = excluded.prices"),
        };
        self.execute(sql).await
    }

    pub async fn prices(&mut self, query: &Query) -> Result<PriceList, Diagnostic> {
        let sql = self.sql(&format!("SELECT pool, prices FROM startline_prices ORDER BY pool LIMIT {MAX_POOLS}"));
        let stored = self.all(sql, |row| Ok((row.try_get::<String, _>(0)?, row.try_get::<String, _>(1)?))).await?;
        let mut pools = BTreeMap::<_, Prices>::from_iter(
            stored.into_iter().filter_map(|(pool, text)| Some((pool, text.parse().ok()?))),
        );
        let installation = query.prices.clone().or(pools.remove("")).unwrap_or_default();
        pools.values_mut().for_each(|own| *own = installation.overridden_by(own));
        Ok(PriceList { installation, pools })
    }
}
