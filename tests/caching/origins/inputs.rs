//! A field of `self` or of a context, and a placeholder that hides a part of itself.

use std::fmt;
use std::sync::Mutex;

use async_trait::async_trait;
use cacheable_runtime::{Cache, Key, cache_evict, cache_put, cacheable, key};
use serde::Serialize;
use test_harness::{HOUR, Site, on_each_store, unreachable_url};
use test_support::Logs;

use super::assert_told_once;

on_each_store!(subscribed: tenants_in_self_never_share_a_value_in_any_tier);

struct Plans {
    tenant: &'static str,
}

const NORTH: Plans = Plans { tenant: "north" };
const SOUTH: Plans = Plans { tenant: "south" };

impl Plans {
    #[cacheable(key = "plan:<id>", ttl = "1h")]
    async fn find(&self, id: u8) -> Option<String> {
        (id > 0 || self.tenant == "south").then(|| self.tenant.to_owned())
    }

    #[cacheable(key = "local-plan", ttl = "1h", local = true)]
    async fn local(&self) -> String {
        format!("{:1}", self.tenant)
    }

    #[cacheable(key = "kept-plan", ttl = "1h", local = "only")]
    async fn kept(&self) -> String {
        let Self { tenant } = self;
        (*tenant).to_owned()
    }

    #[cacheable(key = "stale-plan", ttl = "1ms", stale = "1h", spawn = true)]
    async fn stale(self) -> String {
        let this = &self;
        this.tenant.to_owned()
    }

    #[cacheable(key = "plan:<id>", ttl = "1h", batch(id in ids))]
    async fn many(&self, ids: &[u8]) -> Vec<(u8, String)> {
        ids.iter().map(|id| (*id, self.tenant.to_owned())).collect()
    }

    #[cache_put(key = "plan:<id>", ttl = "1h")]
    async fn save(&self, id: u8) -> String {
        format!("saved by {}", self.tenant)
    }

    #[cache_evict(key = "plan:<id>")]
    async fn forget(&self, id: u8) {}
}

async fn tenants_in_self_never_share_a_value_in_any_tier(site: Site) {
    for cache in [site.near().cache, site.near().cache, site.far().cache] {
        for tenant in ["north", "north", "south", "south"] {
            let plans = Plans { tenant };
            let calls = async {
                let all = [
                    plans.find(1).await.unwrap(),
                    plans.local().await,
                    plans.kept().await,
                ];
                (all, plans.stale().await)
            };
            let (answers, stale) = cache.scope(calls).await;
            assert_eq!(answers, [tenant; 3]);
            assert_eq!(stale, tenant);
        }
    }
    assert!(site.near().cache.stats().hits >= 8);
}

#[tokio::test]
async fn the_miss_is_counted_and_one_error_says_what_to_put_in_the_key() {
    let (logs, cache) = (Logs::capture(), Cache::memory());
    for plans in [NORTH, NORTH, SOUTH, NORTH] {
        cache.scope(plans.find(1)).await;
    }
    let stats = cache.stats();
    assert_eq!((stats.hits, stats.loads, stats.errors), (1, 3, 2));
    assert_told_once(
        &logs,
        &["`<self.tenant>`", "`skip(self.tenant)`", "plan:<id>"],
    );
    assert_eq!(
        logs.on_this_thread()
            .iter()
            .filter(|line| line.text.contains("north"))
            .count(),
        0
    );
}

#[tokio::test]
async fn absences_batches_and_puts_belong_to_their_tenant_and_evictions_to_all() {
    let cache = Cache::memory();
    let test = async {
        assert_eq!(NORTH.find(0).await, None);
        assert_eq!(SOUTH.find(0).await.unwrap(), "south");

        NORTH.many(&[1, 2]).await;
        assert_eq!(SOUTH.find(1).await.unwrap(), "south");
        assert_eq!(
            SOUTH.many(&[1, 2]).await,
            [(1, "south".into()), (2, "south".into())]
        );

        NORTH.save(3).await;
        assert_eq!(NORTH.find(3).await.unwrap(), "saved by north");
        assert_eq!(SOUTH.find(3).await.unwrap(), "south");

        NORTH.forget(3).await;
        assert_eq!(cache.get::<String>(key!("plan:3")).await.unwrap(), None);
    };
    cache.scope(test).await;
}

#[tokio::test]
async fn nor_are_the_values_of_an_outage_shared() {
    let builder = Cache::builder().url(unreachable_url()).outage_ttl(HOUR);
    let cache = builder.build().unwrap();
    for plans in [NORTH, NORTH, SOUTH, SOUTH] {
        assert_eq!(cache.scope(plans.find(1)).await.unwrap(), plans.tenant);
    }
    assert_eq!(cache.stats().loads, 2);
}

#[tokio::test]
async fn under_async_trait_and_a_key_expression_and_within_macros() {
    fn plan_key(name: &str) -> Key {
        key!("plan:<name>")
    }
    #[async_trait]
    trait Catalog {
        async fn plan(&self) -> serde_json::Value;
    }
    #[async_trait]
    impl Catalog for Plans {
        #[cacheable(key = plan_key("all"), ttl = "1h")]
        async fn plan(&self) -> serde_json::Value {
            serde_json::json!({ "plans": [{ "tenant": self.tenant, "free": true }] })
        }
    }
    let cache = Cache::memory();
    for plans in [NORTH, SOUTH] {
        let plan = cache.scope(plans.plan()).await;
        assert_eq!(plan["plans"][0]["tenant"], plans.tenant);
    }
}

#[tokio::test]
async fn all_of_self_and_a_float_in_it() {
    #[derive(Hash)]
    struct Account(u64);
    impl Account {
        fn number(&self) -> u64 {
            self.0
        }
        #[cacheable(key = "balance", ttl = 60)]
        async fn balance(&self) -> u64 {
            self.number()
        }
    }
    struct Tax(f64);
    impl Tax {
        #[cacheable(key = "rate", ttl = 60)]
        async fn rate(&self) -> f64 {
            self.0
        }
    }
    let cache = Cache::memory();
    for (number, rate) in [(1, 0.07), (2, 0.19)] {
        assert_eq!(cache.scope(Account(number).balance()).await, number);
        assert_eq!(cache.scope(Tax(rate).rate()).await, rate);
    }
}

#[tokio::test]
async fn fields_of_one_name_in_two_contexts() {
    struct Context {
        rows: Mutex<()>,
        tenant: u8,
    }
    #[cacheable(key = "transfer", ttl = 60)]
    async fn transfer(from: &Context, to: &Context) -> (u8, u8) {
        let _locks = (from.rows.is_poisoned(), to.rows.is_poisoned());
        (from.tenant, to.tenant)
    }
    let (logs, cache) = (Logs::capture(), Cache::memory());
    for (from, to) in [(1, 2), (1, 2), (2, 1)] {
        let context = |tenant| Context {
            rows: Mutex::default(),
            tenant,
        };
        assert_eq!(
            cache.scope(transfer(&context(from), &context(to))).await,
            (from, to)
        );
    }
    assert_eq!(cache.stats().hits, 1);
    assert_told_once(&logs, &["`<from.tenant>`"]);
}

#[tokio::test]
async fn what_is_skipped_is_shared() {
    struct Mirror {
        base_url: &'static str,
    }
    impl Mirror {
        #[cacheable(key = "field", ttl = 60, skip(self.base_url))]
        async fn field(&self) -> String {
            self.base_url.to_owned()
        }
        #[cacheable(key = "all", ttl = 60, skip(self))]
        async fn all(&self) -> String {
            self.base_url.to_owned()
        }
    }
    let cache = Cache::memory();
    for base_url in ["eu", "us"] {
        let mirror = Mirror { base_url };
        assert_eq!(cache.scope(mirror.field()).await, "eu");
        assert_eq!(cache.scope(mirror.all()).await, "eu");
    }
}

#[derive(Clone, Hash, PartialEq, Eq)]
struct Token(&'static str);

impl Token {
    fn owner(&self) -> String {
        self.0.to_owned()
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

#[tokio::test]
async fn a_display_that_masks() {
    #[cacheable(key = "me:<token>", ttl = 60)]
    async fn me(token: Token) -> String {
        token.owner()
    }
    #[cacheable(key = "me:<token>", ttl = 60, batch(token in tokens))]
    async fn all(tokens: &[Token]) -> Vec<(Token, String)> {
        tokens
            .iter()
            .map(|token| (token.clone(), token.owner()))
            .collect()
    }
    let (logs, cache) = (Logs::capture(), Cache::memory());
    for name in ["ada", "ada", "grace"] {
        assert_eq!(cache.scope(me(Token(name))).await, name);
    }
    assert_eq!(cache.stats().hits, 1);
    assert_told_once(&logs, &["`token`", "`Display`"]);

    for _ in 0..2 {
        let rows = cache.scope(all(&[Token("ada"), Token("lin")])).await;
        assert_eq!(
            Vec::from_iter(rows.into_iter().map(|(_, owner)| owner)),
            ["ada", "lin"]
        );
    }
}

#[tokio::test]
async fn a_field_that_serde_skips_or_that_the_key_lacks() {
    #[derive(Hash, Serialize)]
    struct Hashable(#[serde(skip)] u8, ());
    #[derive(Serialize)]
    struct Bare {
        #[serde(skip)]
        account: u8,
    }
    fn account_of(search: &Hashable) -> u8 {
        search.0
    }
    #[cacheable(key = "hashable:<search:hash>", ttl = 60)]
    async fn hashable(search: &Hashable) -> u8 {
        account_of(search)
    }
    #[cacheable(key = "bare:<search:hash>", ttl = 60)]
    async fn bare(search: &Bare) -> u8 {
        search.account
    }
    #[cacheable(key = "pair:<pair.0>", ttl = 60)]
    async fn pair(pair: (u8, u8)) -> (u8, u8) {
        pair
    }
    #[cacheable(key = "id:<id.0>", ttl = 60, batch(id in ids))]
    async fn batch(ids: &[(u8, u8)]) -> Vec<((u8, u8), u8)> {
        ids.iter().map(|id| (*id, id.1)).collect()
    }
    let cache = Cache::memory();
    for account in [1, 1, 2] {
        assert_eq!(cache.scope(hashable(&Hashable(account, ()))).await, account);
        assert_eq!(cache.scope(bare(&Bare { account })).await, account);
        assert_eq!(cache.scope(pair((0, account))).await.1, account);
        assert_eq!(cache.scope(batch(&[(0, account)])).await[0].1, account);
    }
    assert_eq!(cache.stats().hits, 4);
}

#[tokio::test]
async fn placeholders_of_two_types_still_name_one_entry() {
    #[cacheable(key = "sum:<terms:hash>", ttl = 60)]
    async fn sum(terms: &[u32]) -> u64 {
        terms.iter().copied().map(u64::from).sum()
    }
    #[cache_put(key = "sum:<terms:hash>", ttl = 60)]
    async fn set(terms: Vec<u64>) -> u64 {
        7
    }
    let cache = Cache::memory();
    cache.scope(set(vec![1, 2])).await;
    assert_eq!(cache.scope(sum(&[1, 2])).await, 7);
}

#[tokio::test]
async fn a_field_by_any_other_name() {
    struct Config {
        tenant: u8,
    }
    struct Service {
        config: Config,
        flag: bool,
    }
    macro_rules! each_way {
        ($($name:ident($this:ident) $body:block)+) => {
            impl Service {$(
                #[cacheable(key = "tenant", ttl = 60)]
                async fn $name(&$this) -> u8 $body
            )+}
            $(
                let cache = Cache::memory();
                for tenant in [1, 1, 2] {
                    let service = Service { config: Config { tenant }, flag: true };
                    assert_eq!(cache.scope(service.$name()).await, tenant, stringify!($name));
                }
                assert_eq!(cache.stats().hits, 1, stringify!($name));
            )+
        };
    }
    each_way! {
        destructured(self) { let Self { config, .. } = self; config.tenant }
        paired(self) { let (_, config) = (self.flag, &self.config); config.tenant }
        typed(self) { let config: &Config = &self.config; config.tenant }
        matched(self) { match self { Self { flag: true, config } => config.tenant, _ => 0 } }
        unless(self) { let Self { flag: true, config } = self else { return 0 }; config.tenant }
        tested(self) { 1 + u8::from(matches!(self.config.tenant, tenant if tenant > 1)) }
        in_json(self) {
            let config = &self.config;
            let json = serde_json::json!({ "tenant": if config.tenant == 1 { 1 } else { 2 } });
            serde_json::from_value(json["tenant"].clone()).unwrap()
        }
    }
}
