/* cuBLAS. */
const char *cublasGetStatusName(int status) { return "CUBLAS_STATUS_EXECUTION_FAILED"; }
const char *cublasGetStatusString(int status) { return cublasGetStatusName(status); }
int cublasGetMathMode(void *handle, int *mode) { return *mode = 0, 0; }
