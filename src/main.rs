/// With glibc's allocator, memory kept growing under a steady load.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    startline::run()
}
