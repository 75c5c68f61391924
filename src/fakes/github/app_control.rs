//! Methods with which a test controls Apps and their installations. `app` is the JWT's `iss`: an App id or a client id.

use super::scope::Scope;
use super::world::{Installation, permissions};
use super::{AppKey, AppStatus, GitHub, Hook};

/// An App is created on first use. It belongs to `acme`, has every permission that an autoscaler needs, and has no
/// webhook.
impl GitHub {
    pub fn add_app_key(&self, app: &str, key: &AppKey) {
        self.world().app(app).public_keys.push(key.public.clone());
    }

    pub fn revoke_app_key(&self, app: &str, key: &AppKey) {
        self.world().app(app).public_keys.retain(|public| *public != key.public);
    }

    pub fn revoke_older_app_keys(&self, app: &str) {
        let mut world = self.world();
        let keys = &mut world.app(app).public_keys;
        keys.drain(..keys.len().saturating_sub(1));
    }

    pub fn set_app_owner(&self, app: &str, login: &str) {
        self.world().app(app).owner = login.to_lowercase();
    }

    /// Replaces the App's permissions, given as `[("actions", "read")]`. Every installation accepts the change.
    pub fn set_app_permissions(&self, app: &str, granted: &[(&str, &str)]) {
        self.world().app(app).permissions = permissions(granted);
        self.installations_of(app).into_iter().for_each(|id| self.set_installation_permissions(id, granted));
    }

    /// Replaces the App's event subscriptions. Every installation accepts the change.
    pub fn set_app_events(&self, app: &str, events: &[&str]) {
        self.world().app(app).events = events.iter().map(|event| (*event).into()).collect();
        self.installations_of(app).into_iter().for_each(|id| self.set_installation_events(id, events));
    }

    /// Replaces the App's webhook, and returns the new one's id. It receives only what the App's installations allow.
    pub fn set_app_hook(&self, app: &str, hook: Hook) -> u64 {
        self.world().replace_app_hook(app, hook)
    }

    /// Sends the App's deliveries where `via` would send them. Its hook keeps its own secret and listed URL.
    pub fn route_app_hook(&self, app: &str, via: &Hook) {
        let mut world = self.world();
        if let Some(hook) = world.app(app).hook.and_then(|id| world.hooks.get_mut(&id)) {
            hook.route(via);
        }
    }

    /// Redelivers each event that the App's webhook has never accepted, and returns how many there were.
    pub fn redeliver_failures(&self, app: &str) -> usize {
        self.world().redeliver_failures(app)
    }

    pub fn apps(&self) -> Vec<AppStatus> {
        let world = self.world();
        let statuses = world.credentials.apps.iter().map(|(issuer, app)| AppStatus {
            id: issuer.clone(),
            slug: app.slug(),
            owner: app.owner.clone(),
            permissions: app.permissions.clone(),
            events: app.events.clone(),
            webhook_url: world.hook_of(app).map(|hook| hook.address.clone()),
            webhook_secret: world.hook_of(app).map(|hook| hook.secret.clone()),
            issued_key: app.issued_key.clone(),
        });
        statuses.collect()
    }
}

/// Installations.
impl GitHub {
    /// Installs the App on an account or on one of its repositories, and returns the installation's id.
    pub fn install_app(&self, app: &str, scope: &str) -> u64 {
        self.world().install(app, Scope::of(scope))
    }

    pub fn uninstall_app(&self, installation: u64) {
        self.world().credentials.installations.remove(&installation);
    }

    pub fn installations_of(&self, app: &str) -> Vec<u64> {
        let world = self.world();
        world.credentials.installations.iter().filter(|(_, found)| found.app == app).map(|(id, _)| *id).collect()
    }

    /// Sets the permissions that the account has accepted, regardless of what the App requests.
    pub fn set_installation_permissions(&self, installation: u64, granted: &[(&str, &str)]) {
        self.change_installation(installation, |found| found.permissions = permissions(granted));
    }

    pub fn set_installation_events(&self, installation: u64, events: &[&str]) {
        self.change_installation(installation, |found| found.events = events.iter().map(|e| (*e).into()).collect());
    }

    /// Limits the installation to these repositories, each written `owner/name`.
    pub fn select_repositories(&self, installation: u64, repositories: &[&str]) {
        let selected = repositories.iter().map(|path| Scope::of(path)).collect();
        self.change_installation(installation, |found| found.repositories = Some(selected));
    }

    pub fn set_suspended(&self, installation: u64, suspended: bool) {
        let now = self.world().now;
        self.change_installation(installation, |found| found.suspended_at = suspended.then_some(now));
    }

    fn change_installation(&self, id: u64, change: impl FnOnce(&mut Installation)) {
        if let Some(installation) = self.world().credentials.installations.get_mut(&id) {
            change(installation);
        }
    }
}
