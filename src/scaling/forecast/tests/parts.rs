use super::super::{chances::Chances, durations::Durations, names::normalize, sizes::Sizes};

#[test]
fn hashes_branches_and_numbers_do_not_tell_names_apart() {
    for (one, other) in [
        ("Build 3f9a2c1", "build 00c0ffee42"),
        ("PR #12", "PR #3456"),
        ("test (1, 4)", "test (12, 16)"),
        ("release v1.2.3", "release v2.0"),
        ("Push on main", "Push on feature/faster-login"),
        ("acme/shop/.github/workflows/ci.yml@refs/heads/main", "acme/shop/.github/workflows/ci.yml@refs/pull/7/merge"),
    ] {
        assert_eq!(normalize(one), normalize(other));
    }
}

#[test]
fn platforms_and_workflow_files_do_tell_names_apart() {
    for (one, other) in [
        ("build (linux/amd64)", "build (linux/arm64)"),
        ("ci / build", "ci / test"),
        ("test gfx1100", "test gfx1201"),
        ("acme/shop/.github/workflows/ci.yml@main", "acme/shop/.github/workflows/cd.yml@main"),
        ("构建", "测试"),
    ] {
        assert_ne!(normalize(one), normalize(other));
    }
}

#[test]
fn single_jobs_have_poisson_chances() {
    let mut sizes = Sizes::default();
    sizes.add(1, 1e7);
    let chances: Vec<_> = Chances::of_bursts(2.0, &sizes, 3).of_each_runner().collect();
    let exact = [1.0, 3.0, 5.0].map(|terms| 1.0 - terms * (-2.0f64).exp());
    assert_eq!(chances.len(), 3);
    assert!(chances.iter().zip(exact).all(|(chance, exact)| (chance - exact).abs() < 1e-6), "{chances:?}");
}

#[test]
fn a_job_that_outlasts_its_short_runs_is_expected_with_its_long_ones() {
    let mut durations = Durations::default();
    [100.0, 100.0, 100.0, 100.0, 900.0].repeat(8).into_iter().for_each(|seconds| durations.add(seconds));
    let chances = [0.0, 70.0, 400.0, 870.0].map(|age| (durations.chance_of_end(age, 60.0) * 10.0).round());
    assert_eq!(chances, [0.0, 8.0, 0.0, 10.0]);
    assert_eq!(durations.time_left(400.0), 500.0);
}
