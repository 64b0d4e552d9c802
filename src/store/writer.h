/* writer.h: appends to a profile (docs/format.md). The descriptor may be a file, a pipe or a socket.
 * The first failed write sticks: later calls do nothing, and flush and finish report it. */
#pragma once

#include "base/error.h"
#include "stream/event.h"

struct vp_writer;

/* Borrows the descriptor and writes the file's header. */
struct vp_writer *vp_writer_new(int fd, bool compress);
void vp_writer_free(struct vp_writer *writer);

/* Once, first: when the recording began, by both clocks, and the command line that made it. */
void vp_writer_begin(struct vp_writer *writer, uint64_t monotonic, uint64_t realtime, const char *command);
/* Numbers are dense, from 0, and are defined before use. A later call with the same number replaces it. */
void vp_writer_machine(struct vp_writer *writer, uint32_t number, const struct vp_machine *machine);
void vp_writer_counter(struct vp_writer *writer, uint32_t number, const struct vp_counter *counter);

/* Copies what it needs: nothing is borrowed past the call. */
void vp_writer_sample(struct vp_writer *writer, const struct vp_sample *sample);
void vp_writer_lost(struct vp_writer *writer, const struct vp_lost *lost);
void vp_writer_note(struct vp_writer *writer, const struct vp_note *note);
void vp_writer_cost(struct vp_writer *writer, const struct vp_cost *cost);
void vp_writer_exits(struct vp_writer *writer, const struct vp_exits *exits);
void vp_writer_late_name(struct vp_writer *writer, const struct vp_late_name *name);
/* The code of the function that holds the frame. vp_writer_sample does this for a sample that has some. */
void vp_writer_code(struct vp_writer *writer, const struct vp_frame *frame, uint32_t pid,
                    const struct vp_code_copy *code);

/* Whichever of those the event is for, or an answer to a ping. A raw one is ignored. */
void vp_writer_event(struct vp_writer *writer, const struct vp_event *event);

/* Frees the dictionaries before they are full, and with them those of whoever follows the stream. */
void vp_writer_restart_segment(struct vp_writer *writer);
/* Ends the chunk, noting that the recording has run until `now`. Call it once a second. */
bool vp_writer_flush(struct vp_writer *writer, uint64_t now, struct vp_err *err) VP_MUST_USE;
/* Flushes, and marks the profile complete. */
bool vp_writer_finish(struct vp_writer *writer, uint64_t now, struct vp_err *err) VP_MUST_USE;
uint64_t vp_writer_bytes(const struct vp_writer *writer);
