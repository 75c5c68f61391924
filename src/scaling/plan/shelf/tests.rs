use super::*;
use crate::{
    crd::testing::pool,
    model::{earlier, later},
};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn cache() -> Cache {
    let spec =
        serde_json::json!({ "containerMode": { "type": "dind" }, "caches": [{ "name": "docker", "keepFor": "1h" }] });
    pool(spec).caches.remove(0)
}

fn ago(seconds: u64) -> Timestamp {
    earlier(NOW, Duration::from_secs(seconds))
}

fn claim(name: &str) -> PvcFacts {
    let cache = cache();
    PvcFacts {
        name: name.into(),
        cache: cache.name,
        revision: cache.revision,
        keep_for: cache.keep_for,
        volume: Some("pv".into()),
        assigned_to: None,
        assigned_at: ago(600),
        used_at: Some(ago(500)),
        quarantine: None,
    }
}

fn shelf(claims: Vec<PvcFacts>) -> Shelf {
    let mut shelf = Shelf::default();
    shelf.listed(NOW, claims);
    shelf
}

fn lend_one(shelf: &mut Shelf, borrowers: &Borrowers, now: Timestamp) -> Option<PvcName> {
    shelf.lend(&[cache()], &[&"new".into()], borrowers, now).pop()?.pop()?.reuse
}

#[test]
fn whatever_the_state_only_free_claims_are_lent_or_expired_and_the_warmest_go_first() {
    let (caches, model) = ([cache()], claim(""));
    let runners: Vec<RunnerName> = (0..12).map(|index| format!("runner-{index}").as_str().into()).collect();
    let (mut loans_seen, mut expiries_seen) = (0, 0);
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut claims = Vec::new();
        for index in 0..rng.usize(1..10) {
            claims.push(PvcFacts {
                name: format!("claim-{index}").as_str().into(),
                revision: if rng.u8(..6) == 0 { "older".into() } else { model.revision.clone() },
                assigned_to: (rng.u8(..3) == 0).then(|| runners[rng.usize(..8)].clone()),
                assigned_at: ago(rng.u64(..7200)),
                used_at: rng.bool().then(|| ago(rng.u64(..7200))),
                quarantine: (rng.u8(..12) == 0).then(|| Quarantine { at: ago(rng.u64(..1200)), why: "".into() }),
                ..model.clone()
            });
        }
        let mut borrowers = Borrowers::new();
        for runner in &runners[..rng.usize(..6)] {
            let presences =
                [Presence::Staying, Presence::Leaving(ago(rng.u64(..30))), Presence::Gone, Presence::Doubtful];
            let presence = rng.choice(presences).unwrap();
            let exists = matches!(presence, Presence::Staying | Presence::Leaving(_));
            let named = std::slice::from_ref(&claims[rng.usize(..claims.len())].name);
            borrowers.insert(
                runner,
                Borrower { presence, claims: if exists { named } else { &[] }, wait: None, worked: true },
            );
        }
        let by_name = |name: &PvcName| claims.iter().find(|claim| claim.name == *name).unwrap();
        let is_named = |name: &PvcName| borrowers.values().any(|borrower| borrower.claims.contains(name));
        let is_free = |name: &PvcName| by_name(name).assigned_to.is_none() && !is_named(name);

        let (mut shelf, mut taken) = (shelf(claims.clone()), BTreeSet::new());
        for chore in shelf.chores(Some(&caches), &borrowers, NOW) {
            match chore {
                Chore::Expire(claim) => {
                    assert!(
                        is_free(&claim.name)
                            && claim.assigned_at.max(claim.used_at.unwrap_or(claim.assigned_at)) <= ago(3600),
                        "{seed}"
                    );
                    expiries_seen += usize::from(taken.insert(claim.name));
                }
                Chore::Return(name, ended) => {
                    let presence = borrowers.get(&ended.assigned_to).map_or(Presence::Doubtful, |it| it.presence);
                    let doubt_is_over = presence == Presence::Doubtful && by_name(&name).assigned_at <= ago(120);
                    assert!(!is_named(&name) && (presence == Presence::Gone || doubt_is_over), "{seed}");
                }
                other => panic!("{other:?} with nothing waiting, {seed}"),
            }
        }
        let mut warmth = Vec::new();
        for wanting in runners[8..].chunks(2) {
            let loans = shelf.lend(&caches, &wanting.iter().collect::<Vec<_>>(), &borrowers, NOW);
            for name in loans.into_iter().flatten().filter_map(|loan| loan.reuse) {
                let claim = by_name(&name);
                assert!(is_free(&name) && claim.revision == model.revision && taken.insert(name), "{seed}");
                assert!(claim.quarantine.as_ref().is_none_or(|aside| aside.at <= ago(600)), "{seed}");
                warmth.push(claim.used_at);
            }
        }
        assert!(warmth.iter().rev().is_sorted(), "{seed}");
        assert_eq!(shelf.chores(Some(&caches), &borrowers, NOW), [], "{seed}");
        loans_seen += warmth.len();
    }
    assert!(loans_seen > 500 && expiries_seen > 500);
}

#[test]
fn a_pod_whose_create_got_no_answer_holds_its_claim_until_it_can_no_longer_land() {
    let runner = RunnerName::from("runner");
    let lent = PvcFacts { assigned_to: Some(runner.clone()), assigned_at: NOW, ..claim("a") };
    let unseen = Borrower { presence: Presence::Doubtful, claims: &[], wait: None, worked: false };
    let mut own = Shelf::default();
    own.launched(&runner, vec![PvcUpdate::Is(lent.clone())], &["a".into()], NOW);

    for (mut shelf, borrowers) in [(own, Borrowers::from([(&runner, unseen)])), (shelf(vec![lent]), Borrowers::new())] {
        let soon = later(NOW, Duration::from_secs(119));
        assert_eq!((shelf.chores(None, &borrowers, soon), lend_one(&mut shelf, &borrowers, soon)), (vec![], None));
        assert!(matches!(shelf.chores(None, &borrowers, later(NOW, CREATE_IN_DOUBT))[..], [Chore::Return(..)]));
    }
}

#[test]
fn a_list_that_was_under_way_undoes_no_loan_and_no_deletion() {
    let mut shelf = shelf(vec![claim("a")]);
    assert_eq!(lend_one(&mut shelf, &Borrowers::new(), NOW), Some("a".into()));
    shelf.hear(PvcUpdate::Is(PvcFacts { assigned_to: Some("new".into()), ..claim("a") }), NOW);
    shelf.hear(PvcUpdate::Gone("b".into()), NOW);
    shelf.listed(ago(1), vec![claim("a"), claim("b")]);
    assert_eq!(lend_one(&mut shelf, &Borrowers::new(), NOW), None);
}

#[test]
fn the_schedulers_words_decide_whether_and_when_a_claim_is_blamed_and_which() {
    let misplaced = "3 node(s) didn't match PersistentVolume's node affinity";
    let both = format!("2 Insufficient cpu, {misplaced}");
    for (words, waited, blamed) in [
        ("3 Insufficient cpu", 3600, None),
        (misplaced, 39, None),
        (misplaced, 40, Some("bound")),
        (&both, 179, None),
        (&both, 180, Some("bound")),
        ("pod has unbound immediate PersistentVolumeClaims", 40, Some("unbound")),
        ("running PreBind plugin \"VolumeBinding\": binding volumes: context deadline exceeded", 40, Some("unbound")),
        ("persistentvolumeclaim \"bound\" bound to non-existent persistentvolume \"pv\"", 40, Some("bound")),
        ("persistentvolumeclaim \"the-templates-own\" not found", 3600, None),
    ] {
        let mut shelf = shelf(vec![claim("bound"), PvcFacts { volume: None, ..claim("unbound") }]);
        let (runner, words, claims) = ("runner".into(), words.into(), ["bound".into(), "unbound".into()]);
        let wait = Some(Wait { since: ago(waited), scheduler: Some(&words) });
        let borrowers = [(&runner, Borrower { presence: Presence::Staying, claims: &claims, wait, worked: false })];

        let chores = shelf.chores(None, &borrowers.into(), NOW);

        assert_eq!(chores, Vec::from_iter(blamed.map(|_| Chore::Replace(runner.clone()))), "{words}");
        let aside = shelf.claims.values().filter(|entry| entry.verdict.is_some()).map(|entry| &*entry.facts.name);
        assert_eq!(Vec::from_iter(aside), Vec::from_iter(blamed), "{words}");
    }
}

/// The chores for a pod that has long been turned down in these words. It names the claim `a` and one that is no cache.
fn chores_when_told(shelf: &mut Shelf, words: &str) -> Vec<Chore> {
    let (runner, words, claims) = ("runner".into(), words.into(), ["a".into(), "the-templates-own".into()]);
    let wait = Some(Wait { since: ago(600), scheduler: Some(&words) });
    let borrowers = [(&runner, Borrower { presence: Presence::Staying, claims: &claims, wait, worked: false })];
    shelf.chores(None, &borrowers.into(), NOW)
}

#[test]
fn a_bound_claim_is_not_blamed_for_another_volume_that_cannot_bind() {
    let mut shelf = shelf(vec![claim("a")]);
    assert_eq!(chores_when_told(&mut shelf, "pod has unbound immediate PersistentVolumeClaims"), []);
}

#[test]
fn a_pod_whose_claim_is_deleted_while_it_waits_for_a_node_is_replaced() {
    let mut shelf = shelf(vec![PvcFacts { assigned_to: Some("runner".into()), ..claim("a") }]);
    assert_eq!(chores_when_told(&mut shelf, "3 Insufficient cpu"), []);
    shelf.listed(NOW, Vec::new());
    assert_eq!(chores_when_told(&mut shelf, "3 Insufficient cpu"), [Chore::Replace("runner".into())]);
}
