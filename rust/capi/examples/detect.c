// Prints the label, the score and the box of each object in a binary PGM or PPM image.
//
//     cc detect.c $(pkg-config --cflags --libs cascado) -o detect
//     ./detect face.json photo.ppm

#include <stdio.h>
#include <stdlib.h>

#include <cascado.h>

// Reads the file at `path`, which has 8-bit samples and no comments. The caller frees the pixels,
// which are NULL after a failure.
static CascadoImage read_image(const char *path) {
    CascadoImage image = {0};
    int type, max_value;
    FILE *file = fopen(path, "rb");
    if (!file) return image;
    if (fscanf(file, "P%1d %5d %5d %5d", &type, &image.width, &image.height, &max_value) == 4 &&
        (type == 5 || type == 6) && image.width > 0 && image.height > 0 && max_value == 255 &&
        fgetc(file) != EOF) {
        image.format = type == 5 ? CASCADO_GRAY : CASCADO_RGB;
        image.stride = (size_t)image.width * (type == 5 ? 1 : 3);
        uint8_t *pixels = calloc(image.height, image.stride);
        if (pixels && fread(pixels, image.stride, image.height, file) == (size_t)image.height) {
            image.pixels = pixels;
        } else {
            free(pixels);
        }
    }
    fclose(file);
    return image;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "Usage: %s MODEL IMAGE\n", argv[0]);
        return 2;
    }
    CascadoImage image = read_image(argv[2]);
    if (!image.pixels) {
        fprintf(stderr, "Error: %s: cannot read it as a binary PGM or PPM image\n", argv[2]);
        return 1;
    }

    CascadoDetector *detector;
    CascadoDetections detections = {0};
    CascadoStatus status = cascado_load_file(argv[1], &detector);
    if (status == CASCADO_STATUS_OK) status = cascado_detect(detector, &image, NULL, &detections);
    if (status != CASCADO_STATUS_OK) fprintf(stderr, "Error: %s\n", cascado_get_last_error());
    for (size_t index = 0; index < detections.count; index++) {
        CascadoDetection item = detections.items[index];
        printf("%s %.4f %.2f %.2f %.2f %.2f\n", cascado_get_label(detector, item.class_id),
               item.score, item.xyxy.left, item.xyxy.top, item.xyxy.right, item.xyxy.bottom);
    }
    cascado_free_detections(&detections);
    cascado_free_detector(detector);

    free((void *)image.pixels);
    return status == CASCADO_STATUS_OK ? 0 : 1;
}
