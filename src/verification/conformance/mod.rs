//! GitHub's own client as the referee between our client and our stand-in.
//!
//! The Go test in `tests/conformance` takes one job through its life, which shows that the stand-in speaks GitHub's
//! protocol. Our client then does the same against a twin of that stand-in, and must have sent the same requests.

mod compare;
mod explained;
mod ours;

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use tokio::process::Command;

use crate::clock::Clock;
use crate::fakes::github::{AppKey, BackEnd, Effect, Fault, GitHub, Group, Job, Operation, Recorded, Server};

const TOKEN: &str = "ghp_referee";
const APP: &str = "4242";

#[derive(Clone, Copy, Debug)]
struct Setting {
    back_end: BackEnd,
    as_app: bool,
    scope: &'static str,
    group: &'static str,
}

const SETTINGS: [Setting; 5] = [
    Setting { back_end: BackEnd::Direct, as_app: false, scope: "acme", group: "builders" },
    Setting { back_end: BackEnd::Direct, as_app: true, scope: "acme/web", group: "default" },
    Setting { back_end: BackEnd::Direct, as_app: false, scope: "enterprises/acme", group: "builders" },
    Setting { back_end: BackEnd::Acquire, as_app: false, scope: "acme", group: "builders" },
    Setting { back_end: BackEnd::Acquire, as_app: true, scope: "acme", group: "builders" },
];

/// A stand-in with one job queued, on which either client plays its part.
struct Stage {
    setting: Setting,
    github: GitHub,
    installation: String,
    _server: Server,
}

impl Stage {
    async fn new(setting: Setting) -> Self {
        let github = GitHub::new("http://127.0.0.1", Clock::system(), 1);
        let server = github.serve(None).await.unwrap();
        github.add_token(TOKEN);
        github.add_app_key(APP, AppKey::shared());
        let installation = github.install_app(APP, "acme").to_string();
        github.set_group(Group::named("builders"));
        github.switch(|switches| {
            switches.back_end = setting.back_end;
            switches.decorated_urls = setting.back_end == BackEnd::Acquire;
            switches.byte_order_mark = setting.back_end == BackEnd::Acquire;
            switches.poll_hold = Duration::from_millis(50);
        });
        github.inject(Fault::on(Operation::Poll, Effect::Status(401)).times(1));
        github.queue(Job::new("acme/web", &["linux", "large"]).held());
        github.record_requests();
        Self { setting, github, installation, _server: server }
    }

    /// What was asked, once the job has run and everything is cleared away.
    fn requests(&self) -> Vec<Recorded> {
        let ledger = self.github.ledger();
        let left = (ledger.registrations_present, self.github.scale_sets().len());
        assert_eq!((ledger.jobs_completed, left), (1, (0, 0)), "{:?}", self.setting);
        self.github.take_requests()
    }

    async fn play_theirs(&self, referee: &Path) {
        let Setting { back_end, as_app, scope, group } = self.setting;
        let mut test = Command::new(referee);
        test.env_clear().envs([
            ("REFEREE_URL", self.github.url().as_str()),
            ("REFEREE_BACK_END", &format!("{back_end:?}")),
            ("REFEREE_SCOPE", scope),
            ("REFEREE_GROUP", group),
            ("REFEREE_TOKEN", if as_app { "" } else { TOKEN }),
            ("REFEREE_APP", APP),
            ("REFEREE_INSTALLATION", &self.installation),
            ("REFEREE_KEY", &AppKey::shared().pkcs1),
        ]);
        run(test.arg("-test.timeout=2m"), &format!("GitHub's client, with {:?},", self.setting)).await;
    }
}

async fn run(command: &mut Command, what: &str) {
    let output = command.kill_on_drop(true).output().await;
    let output = output.unwrap_or_else(|error| panic!("{what} could not start: {error}"));
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{what} failed:\n{said}");
}

#[tokio::test]
async fn githubs_client_accepts_the_stand_in_and_asks_what_ours_asks() {
    if std::env::var_os("STARTLINE_TEST_TOOLS").is_none() {
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "SKIPPED: the comparison with GitHub's own client needs Go. Run scripts/test.")
            .unwrap();
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let referee = scratch.path().join("referee");
    let module = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance");
    run(Command::new("go").current_dir(module).args(["test", "-c", "-o"]).arg(&referee), "`go test -c`").await;

    let mut differences = Vec::new();
    for setting in SETTINGS {
        let (theirs, ours) = (Stage::new(setting).await, Stage::new(setting).await);
        theirs.play_theirs(&referee).await;
        ours.play_ours().await;
        differences.extend(compare::differences(&theirs.requests(), &ours.requests()));
    }
    let complaints = explained::complaints(&differences);
    assert!(complaints.is_empty(), "see src/referee/explained.rs:\n{}", Vec::from_iter(complaints).join("\n"));
}
