/// Judging a pod is mostly small allocations on several threads, at which the C libraries' allocators are slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    pod_importer::run()
}
