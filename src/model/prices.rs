//! Resources in the units in which they are priced, and their prices.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{
    quota::{Amounts, ONE, can_be_requested, is_bytes, thousandths},
    text::plain,
};

pub const GIB: f64 = (1_u64 << 30) as f64;
pub const MAX_PRICES: usize = 32;
const EXAMPLE: &str = "cpu=0.04,memory=0.005,nvidia.com/gpu=1.2";

/// By the resource's name: cores for CPU, GiB for memory and storage, and a count for anything else.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Resources(pub BTreeMap<String, f64>);

impl Resources {
    pub fn get(&self, resource: &str) -> Option<f64> {
        self.0.get(resource).copied()
    }

    pub fn add(&mut self, other: &Self, times: f64) {
        for (resource, amount) in &other.0 {
            match self.0.get_mut(resource) {
                Some(own) => *own += amount * times,
                None => drop(self.0.insert(resource.clone(), amount * times)),
            }
        }
    }

    /// Reads what `Display` wrote.
    pub fn read(text: &str) -> Self {
        let item = |item: &str| {
            let (name, amount) = item.split_once('=')?;
            Some((name.to_owned(), amount.parse().ok().filter(|amount: &f64| amount.is_finite())?))
        };
        Self(text.split(',').filter_map(item).collect())
    }

    /// Reads Kubernetes quantities, as in `cpu=500m,memory=4Gi`.
    pub fn from_quantities(text: &str) -> Result<Self, String> {
        let read = |name: &str, quantity: &str| {
            let amount = thousandths(quantity).map(|amount| in_priced_unit(name, amount));
            // Memory without a unit is in bytes, which is never what was meant.
            amount.filter(|amount| !is_bytes(name) || *amount >= 0.001)
        };
        list(text, read).map(Self).map_err(|why| format!("{why}; write it like cpu=2,memory=4Gi"))
    }
}

pub fn in_priced_unit(resource: &str, thousandths: u64) -> f64 {
    thousandths as f64 / ONE as f64 / if is_bytes(resource) { GIB } else { 1.0 }
}

impl From<&Amounts> for Resources {
    fn from(amounts: &Amounts) -> Self {
        Self(amounts.iter().map(|(name, amount)| (name.clone(), in_priced_unit(name, *amount))).collect())
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(name, amount)| format!("{name}={amount}"))).join(","))
    }
}

/// What an hour of a core, a GiB or a unit costs, in any currency.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Prices(pub Resources);

impl Prices {
    pub fn is_empty(&self) -> bool {
        self.0.0.is_empty()
    }

    pub fn is_valid(price: f64) -> bool {
        (0.0..=1e9).contains(&price)
    }

    /// These prices, with those of `other` in place of any for the same resource.
    pub fn overridden_by(&self, other: &Self) -> Self {
        Self(Resources(self.0.0.iter().chain(&other.0.0).map(|(name, price)| (name.clone(), *price)).collect()))
    }

    /// The cost of an hour. A resource with no price costs nothing.
    pub fn of(&self, resources: &Resources) -> f64 {
        resources.0.iter().filter_map(|(name, amount)| Some(amount * self.0.get(name)?)).fold(0.0, |all, one| all + one)
    }
}

impl FromStr for Prices {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let prices = list(text, |_, price| price.parse().ok().filter(|price| Self::is_valid(*price)));
        prices.map(|prices| Self(Resources(prices))).map_err(|why| {
            format!("{why}; give the price of an hour with a decimal point and no currency, like {EXAMPLE}")
        })
    }
}

impl TryFrom<String> for Prices {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Prices> for String {
    fn from(prices: Prices) -> Self {
        prices.0.to_string()
    }
}

pub fn can_be_priced(resource: &str) -> bool {
    resource != "pods" && resource.len() <= 317 && can_be_requested(resource)
}

fn list(text: &str, read: impl Fn(&str, &str) -> Option<f64>) -> Result<BTreeMap<String, f64>, String> {
    let mut amounts = BTreeMap::new();
    for item in text.split(',').map(str::trim) {
        let shown = plain(item, 60);
        let (name, amount) = item.split_once('=').ok_or_else(|| format!("{shown:?} is not RESOURCE=NUMBER"))?;
        let name = name.trim_end();
        if !can_be_priced(name) {
            let known = "cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME";
            return Err(format!("the resource of {shown:?} is none of {known}"));
        }
        let amount = read(name, amount.trim_start()).ok_or_else(|| format!("{shown:?} has no valid amount"))?;
        if amounts.insert(name.to_owned(), amount).is_some() {
            return Err(format!("the resource of {shown:?} is given twice"));
        }
        if amounts.len() > MAX_PRICES {
            return Err(format!("there are more than {MAX_PRICES} resources"));
        }
    }
    Ok(amounts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_costs_each_request_times_its_price_with_the_pools_own_first() {
        let prices = EXAMPLE.parse::<Prices>().unwrap().overridden_by(&" cpu = 0.5".parse().unwrap());
        let requests = Resources::from_quantities("cpu=1500m,memory=2048Mi,nvidia.com/gpu=2,example.com/x=9").unwrap();
        assert!((prices.of(&requests) - (0.75 + 0.01 + 2.4)).abs() < 1e-9);
        assert_eq!(Resources::read(&requests.to_string()), requests);
    }

    #[test]
    fn malformed_prices_are_refused_with_the_cause_and_an_example() {
        for (text, cause) in [
            ("", "not RESOURCE=NUMBER"),
            ("cpu=0,04", "not RESOURCE=NUMBER"),
            ("cpu=$0.04", "no valid amount"),
            ("cpu=-1", "no valid amount"),
            ("cpu=NaN", "no valid amount"),
            ("gpu=1", "is none of"),
            ("cpu=1,cpu=2", "twice"),
        ] {
            let error = text.parse::<Prices>().unwrap_err();
            assert!(error.contains(cause) && error.ends_with(EXAMPLE), "{text}: {error}");
        }
        assert!(Resources::from_quantities("memory=4").is_err());
    }
}
