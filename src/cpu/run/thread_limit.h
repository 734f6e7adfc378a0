// Sharing the cores among operations that run at the same time.

#ifndef TFMT_CPU_RUN_THREAD_LIMIT_H_
#define TFMT_CPU_RUN_THREAD_LIMIT_H_

namespace tfmt {

// Lets the operations of this thread use at most `threads` threads, from now until it ends.
void LimitThisThread(int threads);

}  // namespace tfmt

#endif  // TFMT_CPU_RUN_THREAD_LIMIT_H_
