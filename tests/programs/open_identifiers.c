/* Writes a file in each step, and leaves open what its argument lists: s for the dataspace, p for the property list,
 * t for a copy of a type. HDF5 reuses the blocks of what is closed, so it calls the allocator under other lines than theirs.
 */
#include <hdf5.h>
#include <string.h>
static double values[64];

__attribute__((noipa)) static void save(hsize_t length, const char *left_open) {
    hid_t file = H5Fcreate("values.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    hid_t shape = H5Screate_simple(1, &length, NULL);
    hid_t layout = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(layout, 1, &length);
    hid_t set = H5Dcreate2(file, "values", H5T_NATIVE_DOUBLE, shape, H5P_DEFAULT, layout, H5P_DEFAULT);
    H5Dwrite(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
    H5Dclose(set);
    if (!strchr(left_open, 's'))
        H5Sclose(shape);
    if (!strchr(left_open, 'p'))
        H5Pclose(layout);
    if (strchr(left_open, 't'))
        H5Tcopy(H5T_NATIVE_INT);
    H5Fclose(file);
}

int main(int count, char **arguments) {
    H5open();
    for (int step = 0; step < 300; step++)
        save(64, arguments[count - 1]);
    return 0;
}
