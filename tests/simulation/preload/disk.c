/* A server's disk. Its files are real, but a sync only takes simulated time. What a power cut could
   still undo is noted in the folder `unsynced`, from which disk.rs undoes it.

   - A file that is named after an inode has that inode's length at its last sync. Then, for each write
     since, it has the offset, the length and the bytes that were overwritten. Numbers have 64 bits.
   - `names` has a line for each change to a directory since the last sync of one. Its three fields
     are the old path, the new path, and where the file that was removed or replaced is kept. */
#include "world.h"

#include <glob.h>
#include <stdarg.h>
#include <sys/stat.h>

#define NAMES "unsynced/names"
/* What a sync takes on a sound disk, at most. */
#define USUAL_SYNC (2 * MILLISECOND)
#define SYNC_POLL (50 * MILLISECOND)

struct path {
  char text[64];
};

static struct path path_of(const char *prefix, uint64_t number) {
  struct path path;
  snprintf(path.text, sizeof path.text, "unsynced/%s%016llx", prefix, (unsigned long long)number);
  return path;
}

static int open_file(const char *path, int flags, mode_t mode) {
  return kernel(SYS_openat, AT_FDCWD, path, flags, mode);
}

static void remove_file(const char *path) { kernel(SYS_unlinkat, AT_FDCWD, path, 0); }

static void append(int file, const void *bytes, size_t length) {
  if (kernel(SYS_write, file, bytes, length) != (long)length) give_up("a note cannot be written");
}

/* Call it before `length` bytes at `offset` are changed. An offset of -1 is the file's own. */
static void note_write(int descriptor, int64_t offset, int64_t length) {
  struct stat file;
  if (self->host == TEST_HOST || descriptor <= STDERR_FILENO) return;
  if (fstat(descriptor, &file) < 0 || !S_ISREG(file.st_mode)) return;
  if (offset < 0)
    offset = fcntl(descriptor, F_GETFL) & O_APPEND ? file.st_size : lseek(descriptor, 0, SEEK_CUR);

  int notes = open_file(path_of("", file.st_ino).text, O_WRONLY | O_CREAT | O_APPEND, 0600);
  if (lseek(notes, 0, SEEK_END) == 0) append(notes, &(int64_t){file.st_size}, sizeof(int64_t));
  if (length > file.st_size - offset) length = file.st_size - offset;
  /* The caller's descriptor may be only for writing. */
  char link[32], old[4096];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  int readable = length > 0 ? open_file(link, O_RDONLY, 0) : -1;
  while (length > 0) {
    int64_t piece = length < (int64_t)sizeof old ? length : (int64_t)sizeof old;
    if (pread(readable, old, piece, offset) != piece) give_up("a file cannot be read");
    append(notes, (int64_t[]){offset, piece}, 2 * sizeof(int64_t));
    append(notes, old, piece);
    offset += piece, length -= piece;
  }
  if (readable >= 0) close(readable);
  close(notes);
}

ssize_t write(int descriptor, const void *bytes, size_t length) {
  note_write(descriptor, -1, length);
  return kernel(SYS_write, descriptor, bytes, length);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t length, off64_t offset) {
  note_write(descriptor, offset, length);
  return kernel(SYS_pwrite64, descriptor, bytes, length, offset);
}

int ftruncate64(int descriptor, off64_t length) {
  note_write(descriptor, length, INT64_MAX);
  return kernel(SYS_ftruncate, descriptor, length);
}

/* Call it before the change. `lost` is the path whose file goes, if one is there. */
static void note_names(const char *from, const char *to, const char *lost) {
  if (self->host == TEST_HOST || (*from && access(from, F_OK) < 0)) return;
  int names = open_file(NAMES, O_WRONLY | O_CREAT | O_APPEND, 0600);
  struct path kept = path_of("kept-", lseek(names, 0, SEEK_END));
  dprintf(names, "%s\t%s\t%s\n", from, to, link(lost, kept.text) == 0 ? kept.text : "");
  close(names);
}

int open64(const char *path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
  va_end(arguments);
  if (self->host == TEST_HOST || !(flags & O_CREAT)) return open_file(path, flags, mode);

  bool is_new = access(path, F_OK) < 0;
  int descriptor = open_file(path, flags & ~O_TRUNC, mode);
  struct stat file;
  if (descriptor < 0) return descriptor;
  if (is_new && fstat(descriptor, &file) == 0) {
    /* The inode may have been another file's. */
    remove_file(path_of("", file.st_ino).text);
    note_names("", path, "");
  } else if (flags & O_TRUNC) {
    ftruncate64(descriptor, 0);
  }
  return descriptor;
}

int rename(const char *from, const char *to) {
  note_names(from, to, to);
  return kernel(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int unlink(const char *path) {
  note_names(path, "", path);
  return kernel(SYS_unlinkat, AT_FDCWD, path, 0);
}

static void forget_names(void) {
  glob_t kept;
  if (glob("unsynced/kept-*", GLOB_NOSORT, NULL, &kept) == 0) {
    for (size_t at = 0; at < kept.gl_pathc; at++) remove_file(kept.gl_pathv[at]);
    globfree(&kept);
  }
  remove_file(NAMES);
}

int fsync(int descriptor) {
  if (host->syncs_until_frozen > 0 && --host->syncs_until_frozen == 0) host->is_frozen = true;
  int64_t began = world->now;
  wait_on(NULL, began + draw() % USUAL_SYNC);
  /* The delay is read again and again, so a hang can be ended. */
  while (world->now < began + host->sync_delay) wait_on(NULL, world->now + SYNC_POLL);
  if (host->disk_fails) {
    errno = EIO;
    return -1;
  }
  struct stat file;
  if (fstat(descriptor, &file) < 0) return -1;
  if (S_ISDIR(file.st_mode))
    forget_names();
  else
    remove_file(path_of("", file.st_ino).text);
  return 0;
}

int fdatasync(int descriptor) { return fsync(descriptor); }
