fn main() {
    xr_sandbox::run_if_warden();
}
