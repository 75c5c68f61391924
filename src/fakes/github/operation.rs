//! The calls that GitHub answers.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    /// Exchanges the code of a confirmed manifest for the App's key.
    ConvertManifest,
    GetAccount,
    GetApp,
    GetHookConfig,
    ListDeliveries,
    GetInstallation,
    FindInstallation,
    ListInstallations,
    InstallationToken,
    RegistrationToken,
    /// Exchanges a registration token for the service's URL and an admin token.
    RunnerRegistration,
    ListRunners,
    GetRunner,
    DeleteRunner,
    RunnerDeprecation,
    ListRunnerGroups,
    ListGroupRepositories,
    GetJob,
    ListRunJobs,
    ListRepositories,
    ListRuns,
    GetRun,
    RerunJob,
    RerunFailedJobs,
    GetRepository,
    GetFile,
    PutFile,
    DeleteFile,
    DispatchWorkflow,
    ListWorkflowRuns,
    CancelRun,
    DeleteRun,
    RateLimit,
    UnknownRest,

    FindRunnerGroup,
    FindScaleSet,
    GetScaleSet,
    CreateScaleSet,
    UpdateScaleSet,
    DeleteScaleSet,
    GenerateJitConfig,
    /// The service calls a runner an agent.
    FindAgents,
    GetAgent,
    DeleteAgent,
    CreateSession,
    RefreshSession,
    DeleteSession,
    Poll,
    Acknowledge,
    AcquireJobs,
    AcquirableJobs,
    UnknownService,
}

impl Operation {
    /// Whether it goes to the REST host rather than the scale-set service.
    pub fn is_rest(self) -> bool {
        self <= Self::UnknownRest
    }
}
